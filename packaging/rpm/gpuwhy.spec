# The files come staged, from scripts/package.sh.
%global debug_package %{nil}
%global __os_install_post %{nil}
%global _build_id_links none
%global unit /usr/lib/systemd/system/gpuwhy.service

Name: gpuwhy
Version: @VERSION@
Release: @RELEASE@
Summary: Tells why a GPU job is slow, stuck or out of memory
License: Apache-2.0 AND (MIT OR GPL-2.0-only)
Packager: @PACKAGER@
Requires: glibc >= @GLIBC@
Requires(post): coreutils, diffutils, /usr/sbin/useradd, /usr/sbin/groupadd

%description
A daemon that traces CUDA and the scheduler with eBPF, and names who caused
the loss and what to do. It needs Linux 5.15 or later, with BTF and uprobes.

%install
cp -a %{staged}/. %{buildroot}

# systemd's own package has a trigger that runs daemon-reload whenever a package holds a file in the unit
# directory, and that can take the GPUs away from running containers. So the unit is copied there instead.
%post
cmp -s /usr/share/gpuwhy/gpuwhy.service %{unit} || install -D -m 644 /usr/share/gpuwhy/gpuwhy.service %{unit}
if [ "$1" = 1 ]; then /usr/share/gpuwhy/service.sh install; else /usr/share/gpuwhy/service.sh upgrade; fi

%preun
if [ "$1" = 0 ]; then
  /usr/share/gpuwhy/service.sh remove
  rm -f %{unit}
fi

%files
%dir /etc/gpuwhy
%config(noreplace) /etc/gpuwhy/gpuwhy.toml
/usr/bin/gpuwhy
/usr/share/gpuwhy
/usr/share/bash-completion/completions/gpuwhy
/usr/share/fish/vendor_completions.d/gpuwhy.fish
/usr/share/zsh/site-functions/_gpuwhy
%doc /usr/share/man/man1/gpuwhy.1.gz
%license /usr/share/licenses/gpuwhy
