#include "common/parse.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/process.h"

bool parse_number(const char *text, uint64_t max, uint64_t *number) {
    if (!text || !*text || text[strspn(text, "0123456789")])
        return false;
    errno = 0;
    *number = strtoull(text, NULL, 10);
    return errno == 0 && *number <= max;
}

char *next_word(char **line) {
    *line += strspn(*line, " ");
    char *word = *line;
    *line += strcspn(word, " ");
    if (**line)
        *(*line)++ = '\0';
    return *word ? word : NULL;
}

char *next_line(void) {
    static char *line;
    static size_t capacity;
    if (getline(&line, &capacity, stdin) < 0)
        return NULL;
    line[strcspn(line, "\r\n")] = '\0';
    return line;
}

bool parse_choice(const char *text, const char *choices, uint64_t *position) {
    for (*position = 0; *choices; ++*position) {
        size_t length = strcspn(choices, "|");
        if (strlen(text) == length && strncmp(text, choices, length) == 0)
            return true;
        choices += length + (choices[length] == '|');
    }
    return false;
}

static void set_value(const struct option_spec *spec, const char *value) {
    uint64_t max = spec->max ? spec->max : MAX_NUMBER;
    if (spec->text) {
        *spec->text = value;
    } else if (spec->factor) {
        char *end;
        *spec->factor = strtod(value, &end);
        if (*end || !(*spec->factor > 0 && *spec->factor <= 1000))
            fail(EXIT_USAGE, "%s takes a factor above 0 and up to 1000, not '%s'", spec->name,
                 value);
    } else if (spec->choices) {
        if (!parse_choice(value, spec->choices, spec->number))
            fail(EXIT_USAGE, "%s takes %s, not '%s'", spec->name, spec->choices, value);
    } else if (!parse_number(value, max, spec->number) || *spec->number < spec->min) {
        fail(EXIT_USAGE, "%s takes a number from %" PRIu64 " to %" PRIu64 ", not '%s'", spec->name,
             spec->min, max, value);
    }
}

static noreturn void refuse(const char *option, const struct option_spec *specs) {
    fprintf(stderr, "options:");
    for (; specs->name; specs++)
        fprintf(stderr, " %s", specs->name);
    fputc('\n', stderr);
    fail(EXIT_USAGE, "unknown option '%s'", option);
}

void parse_options(char **argv, const struct option_spec *specs) {
    while (*++argv) {
        const struct option_spec *spec = specs;
        while (spec->name && strcmp(spec->name, *argv) != 0)
            spec++;
        if (!spec->name)
            refuse(*argv, specs);
        if (spec->flag)
            *spec->flag = true;
        else if (*++argv)
            set_value(spec, *argv);
        else
            fail(EXIT_USAGE, "%s needs a value", spec->name);
    }
}
