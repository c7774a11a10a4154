//! From a path to the texts of a config.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use crate::{Error, Mistake};

pub(crate) const MAX_BYTES: usize = 1 << 20;

/// The file, or a directory's `.toml` files in the order of their names. Hidden ones are editors'.
pub(crate) fn files(path: &Path) -> Result<Vec<(PathBuf, String)>, Error> {
    let file = path.to_owned();
    if !path.is_dir() {
        return Ok(vec![(file, text(path)?)]);
    }
    let listed = fs::read_dir(path).and_then(|it| {
        it.map(|it| Ok(it?.file_name()))
            .collect::<io::Result<Vec<_>>>()
    });
    let mut names = listed.map_err(|reason| Error::Unreadable {
        file: file.clone(),
        reason,
    })?;
    names.retain(|name| {
        let name = name.as_encoded_bytes();
        name.ends_with(b".toml") && !name.starts_with(b".")
    });
    names.sort();
    let (mut files, mut bytes) = (Vec::new(), 0);
    for part in names.into_iter().map(|name| path.join(name)) {
        let text = text(&part)?;
        bytes += text.len();
        if bytes > MAX_BYTES {
            return Err(Error::TooLarge { file });
        }
        files.push((part, text));
    }
    if files.is_empty() {
        return Err(Error::EmptyDirectory { file });
    }
    Ok(files)
}

fn text(path: &Path) -> Result<String, Error> {
    let file = path.to_owned();
    let mut bytes = Vec::new();
    // A pipe or a device has no size to ask for, so the bound is on the read.
    let read = File::open(path).and_then(|f| f.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes));
    match read {
        Err(reason) => Err(Error::Unreadable { file, reason }),
        Ok(length) if length > MAX_BYTES => Err(Error::TooLarge { file }),
        Ok(_) => decode(path, bytes).map_err(|mistake| Error::Invalid {
            file,
            mistakes: vec![mistake],
            more: false,
        }),
    }
}

fn decode(file: &Path, bytes: Vec<u8>) -> Result<String, Mistake> {
    let mistake = |line, problem| Mistake {
        file: file.into(),
        line,
        key: String::new(),
        problem: format!("{problem}; save the file as UTF-8"),
    };
    // Without a byte order mark, ASCII in UTF-16 is valid UTF-8 in which every other byte is NUL.
    if let [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [0, 1..=255, 0, ..] | [1..=255, 0, _, 0, ..] =
        bytes[..]
    {
        return Err(mistake(1, "this is UTF-16"));
    }
    String::from_utf8(bytes).map_err(|error| {
        let line = line_at(error.as_bytes(), error.utf8_error().valid_up_to());
        mistake(line, "this line is not valid UTF-8")
    })
}

pub(crate) fn line_at(text: &[u8], offset: usize) -> usize {
    1 + text
        .iter()
        .take(offset)
        .filter(|&&byte| byte == b'\n')
        .count()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::samples::MINIMAL;

    fn refusal(path: &str) -> String {
        files(Path::new(path)).unwrap_err().to_string()
    }

    #[test]
    fn an_endless_file_is_refused() {
        assert_eq!(
            refusal("/dev/zero"),
            "/dev/zero: a config may be 1 MiB at most; is this the right file?"
        );
    }

    #[test]
    fn the_limit_is_exactly_one_mebibyte() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "#".repeat(MAX_BYTES)).unwrap();
        assert!(text(file.path()).is_ok());
        std::fs::write(&file, "#".repeat(MAX_BYTES + 1)).unwrap();
        assert!(matches!(text(file.path()), Err(Error::TooLarge { .. })));
    }

    #[test]
    fn a_directory_without_a_config_and_a_missing_file_are_named() {
        assert_eq!(
            refusal("src"),
            "src: this directory has no config; put files whose names end in .toml in it"
        );
        assert_eq!(
            refusal("no\x1bne.toml"),
            r"no\u{1b}ne.toml: cannot read the config: No such file or directory (os error 2)"
        );
    }

    fn load(files: &[(&str, &str)]) -> Result<crate::Config, String> {
        let folder = tempfile::tempdir().unwrap();
        for (name, text) in files {
            fs::write(folder.path().join(name), text).unwrap();
        }
        let prefix = format!("{}/", folder.path().display());
        crate::Config::load(folder.path()).map_err(|error| error.to_string().replace(&prefix, ""))
    }

    const MORE: &str =
        "\u{feff}data_dir = '/data'\n[sinks.more]\ntype = 'console'\ninputs = ['host']";

    #[test]
    fn a_directorys_files_are_one_config() {
        let others = ["b.toml~", "b.toml.dpkg-old", ".#b.toml"].map(|name| (name, "no TOML"));
        let files = [("b.toml", MORE), ("a.toml", MINIMAL), ("c.toml", "")];
        let config = load(&[files, others].concat()).unwrap();
        let sinks: Vec<_> = config.sinks.iter().map(|it| &it.name).collect();
        assert_eq!(sinks, ["out", "more"]);
        assert_eq!(config.data_dir, Path::new("/data"));
    }

    #[test]
    fn a_mistake_in_a_directory_has_its_own_file_and_line() {
        for (text, mistakes) in [
            (
                "\n[sinks.bad]\ntype = 'console'\ninputs = [\n'hots']",
                "c.toml:5: sinks.bad.inputs: no source or transform is named `hots`; did you mean `host`?",
            ),
            (
                "data_dir = '/a'\n[sinks.out]\nkinds = ['chain']",
                "c.toml:1: data_dir: this is also set at b.toml:1; keep one of the two\n\
                 c.toml:2: sinks.out: this is also set at a.toml:3; keep one of the two",
            ),
            ("\n[a]\n[a]", "c.toml:3: [a] is defined twice"),
        ] {
            let files = [("a.toml", MINIMAL), ("b.toml", MORE), ("c.toml", text)];
            assert_eq!(load(&files).unwrap_err(), mistakes);
        }
    }

    #[test]
    fn utf16_is_recognized_with_or_without_a_mark() {
        for text in ["\u{feff}a = 1", "a = 1"] {
            for order in [u16::to_le_bytes, u16::to_be_bytes] {
                let mistake = decode(
                    Path::new("a"),
                    text.encode_utf16().flat_map(order).collect(),
                )
                .unwrap_err();
                assert_eq!(mistake.problem, "this is UTF-16; save the file as UTF-8");
            }
        }
    }

    #[test]
    fn invalid_utf8_is_reported_at_its_line() {
        assert_eq!(
            decode(Path::new("a"), b"a = 1\n# caf\xe9\n".to_vec())
                .unwrap_err()
                .to_string(),
            "a:2: this line is not valid UTF-8; save the file as UTF-8"
        );
    }
}
