// A tool's --help text and manual page, both made from its table of options.
#ifndef COMMON_HELP_H
#define COMMON_HELP_H

#include "common/options.h"

void print_help(const tool_description *tool);
void print_manual_page(const tool_description *tool);

#endif
