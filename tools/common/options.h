// A tool's command line, from one table: parsing, --help, --version and the manual page.
#ifndef COMMON_OPTIONS_H
#define COMMON_OPTIONS_H

#include <nngrad/types.h>

enum { TOOL_LIST_ROOM = 256 };

typedef struct tool_list {
    int count;
    const char *items[TOOL_LIST_ROOM];
} tool_list;

// One row, such as {"epochs", "N", "passes over the data", .integer = &epochs, .minimum = 1}.
// Exactly one target is set, and holds the default until the option is given.
typedef struct tool_option {
    const char *name;  // without the dashes; NULL ends the table
    const char *value; // its name in --help; NULL for a flag
    const char *help;
    bool *flag;
    const char **text;
    tool_list *list; // for an option that may be repeated
    int64_t *integer;
    double *real;        // finite
    int *choice;         // the position of the value in `choices`
    const char *choices; // such as "f32|bf16|f16"
    double minimum;      // of a number
    double maximum;      // 0: none
    bool *given;         // optional: set if the option is on the command line
} tool_option;

typedef struct tool_description {
    const char *name;
    const char *arguments; // what follows "[OPTION...]" in the usage line; NULL: none is taken
    const char *summary;   // one line
    const tool_option *options;
    const char *details; // printed as it is after the options, or NULL
} tool_description;

// Fills the targets, moves the other arguments to argv[1...], and returns their number. Takes
// "--name value", "--name=value" and "--". Exits after --help or --version, and with status 2 on a
// bad command line.
int tool_parse(const tool_description *tool, int argc, char **argv);

// Each prints "tool: message" on stderr. The first returns 1, for main to return in turn. The
// second points to --help, and exits with status 2.
int tool_error(const char *format, ...) __attribute__((format(printf, 1, 2)));
void tool_usage_error(const char *format, ...) __attribute__((format(printf, 1, 2), noreturn));

// Exits with a usage error if writing the first file would destroy the second. Either may be NULL.
void tool_check_distinct(const char *name, const char *path, const char *other_name,
                         const char *other_path);

// For nn_context_options.log: prints the library's messages on stderr, as NN_LOG allows.
void tool_log(void *user, nn_log_level level, const char *message);

// What main returns: `status`, or 1 with a message if the standard output could not be written.
int tool_finish(int status);

#endif
