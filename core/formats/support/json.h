// JSON through jansson, with failures reported.
#ifndef FORMATS_SUPPORT_JSON_H
#define FORMATS_SUPPORT_JSON_H

#include "formats/support/text.h"

#include <jansson.h>

// NULL on failure. `what` names the text in the message.
json_t *parse_json(const reporter *to, span text, const char *what);

// For a tokenizer_config.json, where "no limit" is an integer of 31 digits. In a text with one that
// does not fit in 64 bits, all numbers are reals.
json_t *parse_json_settings(const reporter *to, span text, const char *what);

// Takes the value over, which may be NULL if making it failed. The caller frees the text.
char *dump_json(const reporter *to, json_t *value);

// Appends the item to the list. If either is NULL or memory runs out, frees both and gives NULL.
json_t *json_with_item(json_t *list, json_t *item);
json_t *json_with_member(json_t *object, const char *key, json_t *member);

#endif
