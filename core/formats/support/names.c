// A set of strings, numbered in the order in which they were added.
#include "formats/support/names.h"

#include <stdlib.h>
#include <string.h>

static span span_at(const names *set, int32_t index)
{
    size_t end = index + 1 < set->count ? set->starts[index + 1] : set->text_bytes;
    return (span){set->text + set->starts[index], end - set->starts[index] - 1};
}

// The slot that holds the name, or the empty one where it belongs.
static int32_t *slot_of(const names *set, span name)
{
    uint64_t hash = set->seed;
    for (size_t i = 0; i < name.length; i++) {
        hash = (hash ^ (uint8_t)name.text[i]) * 0x9E3779B97F4A7C15U;
        hash ^= hash >> 32;
    }
    for (;; hash++) {
        int32_t *slot = &set->slots[hash & (set->slot_count - 1)];
        if (!*slot)
            return slot;
        span other = span_at(set, *slot - 1);
        if (other.length == name.length && memcmp(other.text, name.text, name.length) == 0)
            return slot;
    }
}

int32_t names_find(const names *set, span name)
{
    return set->count ? *slot_of(set, name) - 1 : -1;
}

int32_t names_add_plain(const reporter *to, names *set, span name)
{
    char *plain = plain_spelling(to, name);
    int32_t index = plain ? names_add(to, set, span_of(plain)) : -1;
    free(plain);
    return index;
}

// `owners` gets, for each plain spelling, the known name that has it, or -1 if several do.
static bool match_spellings(const reporter *to, const names *found, const names *known,
                            int32_t *owners, int32_t *matches)
{
    names plain = {0};
    int32_t index = 0;
    for (int32_t i = 0; index >= 0 && i < known->count; i++) {
        int32_t before = plain.count;
        if ((index = names_add_plain(to, &plain, span_at(known, i))) >= 0)
            owners[index] = index == before ? i : -1;
    }
    int32_t owned = plain.count;
    for (int32_t i = 0; index >= 0 && i < found->count; i++)
        if (matches[i] < 0 && (index = names_add_plain(to, &plain, span_at(found, i))) >= 0)
            matches[i] = index < owned ? owners[index] : -1;
    names_free(&plain);
    return index >= 0;
}

int32_t *names_match(const reporter *to, const names *found, const names *known)
{
    int32_t *matches = allocate(to, (size_t)found->count, sizeof *matches);
    bool all = true;
    for (int32_t i = 0; matches && i < found->count; i++) {
        matches[i] = names_find(known, span_at(found, i));
        all &= matches[i] >= 0;
    }
    if (all)
        return matches;
    int32_t *owners = allocate(to, (size_t)known->count, sizeof *owners);
    if (!owners || !match_spellings(to, found, known, owners, matches)) {
        free(matches);
        matches = NULL;
    }
    free(owners);
    return matches;
}

static bool grow_slots(const reporter *to, names *set)
{
    size_t slot_count = set->slot_count ? 2 * set->slot_count : 16;
    int32_t *slots = allocate(to, slot_count, sizeof *slots);
    if (!slots)
        return false;
    free(set->slots);
    set->slots = slots;
    set->slot_count = slot_count;
    set->seed = (uintptr_t)slots; // an address, so that no file can be made to collide
    for (int32_t i = 0; i < set->count; i++)
        *slot_of(set, span_at(set, i)) = i + 1;
    return true;
}

int32_t names_add(const reporter *to, names *set, span name)
{
    int32_t index = names_find(set, name);
    if (index >= 0)
        return index;
    if (set->count == INT32_MAX - 1) {
        report(to, NN_ERROR_UNSUPPORTED, "more than %d different names", set->count);
        return -1;
    }
    if ((2 * (size_t)set->count >= set->slot_count && !grow_slots(to, set)) ||
        !RESERVE(to, set->starts, set->starts_capacity, set->count + 1) ||
        !RESERVE(to, set->text, set->text_capacity, set->text_bytes + name.length + 1))
        return -1;
    *slot_of(set, name) = set->count + 1;
    set->starts[set->count] = set->text_bytes;
    memcpy(set->text + set->text_bytes, name.text, name.length);
    set->text_bytes += name.length;
    set->text[set->text_bytes++] = '\0';
    return set->count++;
}

const char *names_at(const names *set, int32_t index)
{
    return set->text + set->starts[index];
}

static int compare_texts(const void *left, const void *right)
{
    return strcmp(*(const char *const *)left, *(const char *const *)right);
}

bool names_sort(const reporter *to, const names *set, names *sorted, int32_t *places)
{
    const char **texts = allocate(to, (size_t)set->count, sizeof *texts);
    if (!texts)
        return false;
    for (int32_t i = 0; i < set->count; i++)
        texts[i] = names_at(set, i);
    qsort(texts, (size_t)set->count, sizeof *texts, compare_texts);
    for (int32_t i = 0; i < set->count && names_add(to, sorted, span_of(texts[i])) >= 0; i++)
        if (places)
            places[names_find(set, span_of(texts[i]))] = i;
    free(texts);
    return sorted->count == set->count;
}

void names_list(const names *set, char *message, size_t bytes)
{
    message[0] = '\0';
    for (int32_t i = 0; i < set->count && strlen(message) + 1 < bytes; i++)
        append_text(message, bytes, "%s\"%.*s\"", i ? ", " : "", SHOWN(span_at(set, i)));
}

void names_free(names *set)
{
    free(set->text);
    free(set->starts);
    free(set->slots);
    *set = (names){0};
}
