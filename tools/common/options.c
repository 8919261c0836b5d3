// Parses a command line by a tool's table, and reports its errors.
#include "common/options.h"

#include "common/help.h"

#include <ctype.h>
#include <errno.h>
#include <limits.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

static const char *tool_name = "nngrad";

static __attribute__((format(printf, 1, 0))) void print_message(const char *format,
                                                                va_list arguments)
{
    fflush(stdout);
    fprintf(stderr, "%s: ", tool_name);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
}

int tool_error(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    print_message(format, arguments);
    va_end(arguments);
    return 1;
}

void tool_usage_error(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    print_message(format, arguments);
    va_end(arguments);
    fprintf(stderr, "Try '%s --help'.\n", tool_name);
    exit(2);
}

// Files that do not exist yet are the same if their folders and their last names are.
static bool is_same_file(const char *a, const char *b, mode_t type)
{
    struct stat first;
    struct stat second;
    if (stat(a, &first) == 0 && stat(b, &second) == 0)
        return (first.st_mode & S_IFMT) == type && first.st_dev == second.st_dev &&
               first.st_ino == second.st_ino;
    if (type == S_IFDIR)
        return false;
    char folders[2][PATH_MAX];
    const char *names[2] = {a, b};
    for (int i = 0; i < 2; i++) {
        const char *slash = strrchr(names[i], '/');
        int length = slash ? (int)(slash + 1 - names[i]) : 0;
        snprintf(folders[i], sizeof folders[i], "%.*s.", length, names[i]);
        names[i] += length;
    }
    return strcmp(names[0], names[1]) == 0 && is_same_file(folders[0], folders[1], S_IFDIR);
}

void tool_check_distinct(const char *name, const char *path, const char *other_name,
                         const char *other_path)
{
    if (path && other_path && is_same_file(path, other_path, S_IFREG))
        tool_usage_error("%s would overwrite %s, %s", name, other_name, other_path);
}

void tool_log(void *user, nn_log_level level, const char *message)
{
    (void)user;
    fprintf(stderr, "%s: %s%s\n", tool_name, level == NN_LOG_WARNING ? "warning: " : "", message);
}

int tool_finish(int status)
{
    if (fflush(stdout) != 0 || ferror(stdout))
        return tool_error("cannot write the output: %s", strerror(errno));
    return status;
}

static void set_number(const tool_option *option, const char *value)
{
    char *end = NULL;
    errno = 0;
    double number = 0;
    if (option->integer) {
        *option->integer = strtoll(value, &end, 10);
        number = (double)*option->integer;
    } else {
        *option->real = number = strtod(value, &end);
    }
    if (end == value || *end || isspace((unsigned char)*value) || !isfinite(number))
        tool_usage_error("--%s: \"%s\" is not a %s", option->name, value,
                         option->integer ? "whole number" : "number");
    if (errno == ERANGE)
        tool_usage_error("--%s: %s is out of range", option->name, value);
    if (number < option->minimum)
        tool_usage_error("--%s: %s is less than %.15g", option->name, value, option->minimum);
    if (option->maximum != 0 && number > option->maximum)
        tool_usage_error("--%s: %s is more than %.15g", option->name, value, option->maximum);
}

static int find_choice(const tool_option *option, const char *value)
{
    const char *choice = option->choices;
    for (int position = 0; *choice; position++) {
        size_t length = strcspn(choice, "|");
        if (strlen(value) == length && strncmp(choice, value, length) == 0)
            return position;
        choice += length + (choice[length] == '|');
    }
    tool_usage_error("--%s: \"%s\" is not one of %s", option->name, value, option->choices);
}

static void set_option(const tool_option *option, const char *value)
{
    if (option->given)
        *option->given = true;
    if (option->flag && value)
        tool_usage_error("--%s takes no value", option->name);
    else if (option->flag)
        *option->flag = true;
    else if (!value)
        tool_usage_error("--%s needs a value", option->name);
    else if (option->text)
        *option->text = value;
    else if (option->list && option->list->count == TOOL_LIST_ROOM)
        tool_usage_error("--%s is given more than %d times", option->name, TOOL_LIST_ROOM);
    else if (option->list)
        option->list->items[option->list->count++] = value;
    else if (option->choice)
        *option->choice = find_choice(option, value);
    else
        set_number(option, value);
}

static const tool_option *find_option(const tool_description *tool, const char *argument)
{
    int length = (int)strcspn(argument, "=");
    for (const tool_option *option = tool->options; option->name; option++) {
        if (argument[1] == '-' && (int)strlen(option->name) == length - 2 &&
            strncmp(option->name, argument + 2, (size_t)length - 2) == 0)
            return option;
    }
    tool_usage_error("unknown option %.*s", length, argument);
}

static void exit_if_answered(const tool_description *tool, const char *argument)
{
    if (strcmp(argument, "--help") == 0 || strcmp(argument, "-h") == 0)
        print_help(tool);
    else if (strcmp(argument, "--help=man") == 0)
        print_manual_page(tool);
    else if (strcmp(argument, "--version") == 0)
        printf("%s (nngrad) %s\n", tool->name, NN_VERSION);
    else
        return;
    exit(tool_finish(0));
}

int tool_parse(const tool_description *tool, int argc, char **argv)
{
    tool_name = tool->name;
    int count = 0;
    bool options_ended = false;
    for (int i = 1; i < argc; i++) {
        char *argument = argv[i];
        if (options_ended || argument[0] != '-' || !argument[1]) {
            if (!tool->arguments)
                tool_usage_error("unexpected argument \"%s\"", argument);
            argv[++count] = argument;
        } else if (strcmp(argument, "--") == 0) {
            options_ended = true;
        } else {
            exit_if_answered(tool, argument);
            const tool_option *option = find_option(tool, argument);
            const char *value = strchr(argument, '=');
            if (value)
                value++;
            else if (!option->flag && i + 1 < argc && strncmp(argv[i + 1], "--", 2) != 0)
                value = argv[++i];
            set_option(option, value);
        }
    }
    return count;
}
