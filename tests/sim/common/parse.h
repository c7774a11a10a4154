// Command-line options, and the words of commands on stdin.
#pragma once

#include <stdbool.h>
#include <stdint.h>

// Large enough for any test, and small enough that a duration in nanoseconds cannot overflow.
#define MAX_NUMBER UINT64_C(1000000000)

// One row of a table that ends with an empty row. Exactly one destination is set.
struct option_spec {
    const char *name;
    bool *flag;
    const char **text;
    double *factor;
    uint64_t *number;
    // A `max` of 0 stands for MAX_NUMBER.
    uint64_t min, max;
    // With `number`: the words to choose from, as in "a|b". The number is the position of the word.
    const char *choices;
};

// Exits with a message and status 2 on a mistake.
void parse_options(char **argv, const struct option_spec *specs);

// Reads a decimal number. A null `text` is a mistake like any other.
bool parse_number(const char *text, uint64_t max, uint64_t *number);

// Finds the position of `text` among words such as "a|b".
bool parse_choice(const char *text, const char *choices, uint64_t *position);

// Takes the first word off `*line`. Null when none is left.
char *next_word(char **line);

// The next line of stdin without its ending, valid until the next call. Null at the end.
char *next_line(void);
