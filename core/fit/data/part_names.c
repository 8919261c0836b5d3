// The names that people give to the parts of their data, such as "seg_train" and "X_val".
#include "fit/data/part_names.h"

#include <string.h>

// A word comes before those that it starts with.
static const struct {
    const char *word;
    int part;
} part_words[] = {
    {"training", TRAINING_PART},   {"train", TRAINING_PART},        {"validation", VALIDATION_PART},
    {"validate", VALIDATION_PART}, {"valid", VALIDATION_PART},      {"val", VALIDATION_PART},
    {"dev", VALIDATION_PART},      {"testing", TEST_PART},          {"test", TEST_PART},
    {"t10k", TEST_PART},           {"evaluation", TEST_PART},       {"eval", TEST_PART},
    {"holdout", TEST_PART},        {"prediction", UNLABELLED_PART}, {"predict", UNLABELLED_PART},
    {"pred", UNLABELLED_PART},     {"unlabelled", UNLABELLED_PART}, {"unlabeled", UNLABELLED_PART},
};

// What may be joined to such a word with nothing to set it apart, as in "xtrain" and "testset".
static const char *const joined_words[] = {"", "x", "y", "set", "data", "images", "labels"};

static bool is_upper(char c)
{
    return c >= 'A' && c <= 'Z';
}

static bool is_letter(char c)
{
    return is_upper(c) || (c >= 'a' && c <= 'z') || (c & 0x80);
}

// Whether no word runs across this place. "trainX" is two words.
static bool is_boundary(const char *name, size_t at)
{
    return !at || !is_letter(name[at]) || !is_letter(name[at - 1]) ||
           (is_upper(name[at]) && !is_upper(name[at - 1]));
}

static bool stands_alone(const char *name, size_t begin, size_t end)
{
    size_t before = begin;
    size_t after = end;
    while (!is_boundary(name, before))
        before--;
    while (!is_boundary(name, after))
        after++;
    return span_is_among((span){name + before, begin - before}, joined_words,
                         COUNT_OF(joined_words)) &&
           span_is_among((span){name + end, after - end}, joined_words, COUNT_OF(joined_words));
}

// The length of the word for a part that starts here, or 0.
static size_t find_part(const char *name, size_t at, int *part)
{
    for (int32_t i = 0; i < COUNT_OF(part_words); i++) {
        const char *word = part_words[i].word;
        size_t length = strnlen(name + at, strlen(word));
        if (span_resembles((span){name + at, length}, word) &&
            stands_alone(name, at, at + length)) {
            *part = part_words[i].part;
            return length;
        }
    }
    return 0;
}

part_name read_part_name(const char *name)
{
    part_name found = {.part = NO_PART};
    size_t length = 0;
    for (size_t at = 0; name[at] && length + 1 < sizeof found.rest.text;) {
        size_t word = found.part == NO_PART ? find_part(name, at, &found.part) : 0;
        if (!word && (is_letter(name[at]) || is_digit(name[at])))
            found.rest.text[length++] = ascii_lower(name[at]);
        at += word ? word : 1;
    }
    return found;
}

int part_to_predict(const bool present[NO_PART])
{
    static const int order[] = {TEST_PART, VALIDATION_PART, UNLABELLED_PART, TRAINING_PART};
    for (int32_t i = 0; i < COUNT_OF(order); i++)
        if (present[order[i]])
            return order[i];
    return NO_PART;
}
