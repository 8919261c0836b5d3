// A set of strings, numbered in the order in which they were added.
#ifndef FORMATS_SUPPORT_NAMES_H
#define FORMATS_SUPPORT_NAMES_H

#include "base/table.h"
#include "formats/support/text.h"

// All zeros is an empty set.
typedef struct names {
    int32_t count;
    char *text; // every name, each followed by a zero
    size_t text_bytes;
    size_t text_capacity;
    size_t *starts;
    size_t starts_capacity;
    table numbers; // by hash
    uint64_t seed;
} names;

int32_t names_find(const names *set, span name); // -1 if absent

// For each name in `found`, its number in `known`, or -1. It may have another spelling (see
// plain_spelling), as TRUE has once a spreadsheet has saved it. The caller frees the result.
int32_t *names_match(const reporter *to, const names *found, const names *known);

// The name's number, old or new; -1 on failure.
int32_t names_add(const reporter *to, names *set, span name);
int32_t names_add_plain(const reporter *to, names *set, span name); // its plain spelling

// Valid until the next name is added.
const char *names_at(const names *set, int32_t index);

// Fills an empty set with the same names in byte order, and `places` with where each one went.
bool names_sort(const reporter *to, const names *set, names *sorted, int32_t *places);

// Writes `"a", "b", ...` for a message.
void names_list(const names *set, char *message, size_t bytes);

void names_free(names *set);

#endif
