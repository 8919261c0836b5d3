// A tool's --help text and manual page, both made from its table of options.
#include "common/help.h"

#include <stdio.h>
#include <string.h>

enum { HELP_COLUMN = 26, LINE_WIDTH = 80 };

static const tool_option standard_options[] = {
    {.name = "help", .help = "print this help"},
    {.name = "version", .help = "print the version"},
    {0},
};

static const char *value_name(const tool_option *option)
{
    return option->choices ? option->choices : option->value ? option->value : "";
}

static void print_wrapped(const char *text, int column)
{
    while (*text) {
        int length = (int)strcspn(text, " ");
        if (column > HELP_COLUMN && column + 1 + length > LINE_WIDTH)
            column = printf("\n%*s", HELP_COLUMN - 1, "") - 1;
        column += printf(" %.*s", length, text);
        text += length + strspn(text + length, " ");
    }
    putchar('\n');
}

static void print_options(const tool_option *options)
{
    for (const tool_option *option = options; option->name; option++) {
        int column = printf("  --%s %s", option->name, value_name(option));
        if (column >= HELP_COLUMN - 1) {
            putchar('\n');
            column = 0;
        }
        printf("%*s", HELP_COLUMN - 1 - column, "");
        print_wrapped(option->help, HELP_COLUMN - 1);
    }
}

void print_help(const tool_description *tool)
{
    printf("Usage: %s [OPTION...]%s%s\n%s\n\n", tool->name, tool->arguments ? " " : "",
           tool->arguments ? tool->arguments : "", tool->summary);
    print_options(tool->options);
    print_options(standard_options);
    if (tool->details)
        printf("\n%s%s", tool->details,
               tool->details[strlen(tool->details) - 1] == '\n' ? "" : "\n");
}

// One or more lines of text that roff takes literally.
static void print_roff(const char *text)
{
    char previous = '\n';
    for (; *text; previous = *text++) {
        if (previous == '\n' && (*text == '.' || *text == '\''))
            fputs("\\&", stdout);
        if (*text == '\\' || *text == '-')
            putchar('\\');
        putchar(*text == '\\' ? 'e' : *text);
    }
    if (previous != '\n')
        putchar('\n');
}

static void print_roff_options(const tool_option *options)
{
    for (const tool_option *option = options; option->name; option++) {
        char usage[256];
        snprintf(usage, sizeof usage, "--%s %s", option->name, value_name(option));
        fputs(".TP\n.B ", stdout);
        print_roff(usage);
        print_roff(option->help);
    }
}

void print_manual_page(const tool_description *tool)
{
    printf(".TH %s 1 \"\" \"nngrad %s\"\n.SH NAME\n%s \\- ", tool->name, NN_VERSION, tool->name);
    print_roff(tool->summary);
    printf(".SH SYNOPSIS\n.B %s\n[OPTION...]\n", tool->name);
    print_roff(tool->arguments ? tool->arguments : "");
    puts(".SH OPTIONS");
    print_roff_options(tool->options);
    print_roff_options(standard_options);
    if (tool->details) {
        puts(".SH DESCRIPTION\n.nf");
        print_roff(tool->details);
        puts(".fi");
    }
}
