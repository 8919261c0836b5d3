// A set of strings, numbered in the order in which they were added.
#include "formats/support/names.h"

#include <stdlib.h>
#include <string.h>

static span span_at(const names *set, int32_t index)
{
    size_t end = index + 1 < set->count ? set->starts[index + 1] : set->text_bytes;
    return (span){set->text + set->starts[index], end - set->starts[index] - 1};
}

// The name's number, or -1. `key` gets its key in the table, or the one that is free for it: a name
// whose hash is taken has the next.
static int32_t look_up(const names *set, span name, uint64_t *key)
{
    *key = set->seed;
    for (size_t i = 0; i < name.length; i++)
        *key = hash_mix(*key, (uint8_t)name.text[i]);
    for (int32_t index; (index = table_get(&set->numbers, *key)) >= 0; ++*key) {
        span other = span_at(set, index);
        if (other.length == name.length && memcmp(other.text, name.text, name.length) == 0)
            return index;
    }
    return -1;
}

int32_t names_find(const names *set, span name)
{
    uint64_t key;
    return look_up(set, name, &key);
}

int32_t names_add_plain(const reporter *to, names *set, span name)
{
    char *plain = plain_spelling(to, name);
    int32_t index = plain ? names_add(to, set, span_of(plain)) : -1;
    free(plain);
    return index;
}

// pandas writes 6 as 6.0 once its column has a gap.
static span without_point_zero(span name)
{
    bool has_it = name.length > 2 && memcmp(name.text + name.length - 2, ".0", 2) == 0 &&
                  strspn(name.text, "-0123456789") == name.length - 2;
    return (span){name.text, name.length - (has_it ? 2 : 0)};
}

// `owners` gets, for each plain spelling, the known name that has it, or -1 if several do.
static bool match_spellings(const reporter *to, const names *found, const names *known,
                            int32_t *owners, int32_t *matches)
{
    names plain = {0};
    int32_t index = 0;
    for (int32_t i = 0; index >= 0 && i < known->count; i++) {
        int32_t before = plain.count;
        if ((index = names_add_plain(to, &plain, without_point_zero(span_at(known, i)))) >= 0)
            owners[index] = index == before ? i : -1;
    }
    int32_t owned = plain.count;
    for (int32_t i = 0; index >= 0 && i < found->count; i++)
        if (matches[i] < 0 &&
            (index = names_add_plain(to, &plain, without_point_zero(span_at(found, i)))) >= 0)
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

int32_t names_add(const reporter *to, names *set, span name)
{
    if (!set->count)
        set->seed = (uintptr_t)set; // an address, so that no file can be made to collide
    uint64_t key;
    int32_t index = look_up(set, name, &key);
    if (index >= 0)
        return index;
    if (set->count == INT32_MAX - 1) {
        report(to, NN_ERROR_UNSUPPORTED, "more than %d different names", set->count);
        return -1;
    }
    if (!RESERVE(to, set->starts, set->starts_capacity, set->count + 1) ||
        !RESERVE(to, set->text, set->text_capacity, set->text_bytes + name.length + 1) ||
        !table_set(&HEAP_OF(to), &set->numbers, key, set->count))
        return -1;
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
    table_free(&HEAP_OF(NULL), &set->numbers);
    *set = (names){0};
}
