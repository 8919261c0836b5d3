// The JSON objects in which a plugin describes a device.
#ifndef NNPROBE_DETAILS_H
#define NNPROBE_DETAILS_H

#include <jansson.h>

// Adds the members that `object` lacks. The text may be NULL; if it is no JSON object, a member
// says so.
void add_details(json_t *object, const char *text);

// As indented lines, for people.
void print_details(json_t *details);

#endif
