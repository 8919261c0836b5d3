// The members of the JSON objects in which a plugin describes a device.
#ifndef NNPROBE_DETAILS_H
#define NNPROBE_DETAILS_H

// Both print the members of `first`, then those of `second` that are new. Either may be NULL, and
// one that is not a JSON object is reported as such.

// As further members of an open JSON object, leaving out the names in `taken`, which is one too.
void print_details_json(const char *taken, const char *first, const char *second);
// As indented lines, for people.
void print_details_text(const char *first, const char *second);

#endif
