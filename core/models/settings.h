// A folder's JSON files, and the checked values in them.
#ifndef MODELS_SETTINGS_H
#define MODELS_SETTINGS_H

#include "formats/support/json.h"

// A JSON object, whose failures name its file. With no object, every setting is left out.
typedef struct settings {
    reporter to;
    json_t *json;
} settings;

// Reads a file of the folder. One that is not there gives no object, and no failure.
settings settings_read(nn_context *nn, const char *folder, const char *name);
void settings_free(settings *file);

// Each borrows from its argument.
settings settings_inside(const settings *outer, const char *key);
json_t *setting(const settings *from, const char *key); // NULL for null too

bool is_whole(const json_t *value, int64_t least); // and no larger than a size may be

// Each gives the fallback for a setting that is left out or null, and after a failure.
int64_t setting_size(const settings *from, const char *key, int64_t fallback);  // from 1
int64_t setting_count(const settings *from, const char *key, int64_t fallback); // from 0
double setting_positive(const settings *from, const char *key, double fallback);
double setting_share(const settings *from, const char *key, double fallback); // from 0 to 1
bool setting_flag(const settings *from, const char *key, bool fallback);
const char *setting_text(const settings *from, const char *key, const char *fallback);

// Overwrites `sizes` from a list of at most `room`, and returns its length; 0 if it is left out.
int32_t setting_sizes(const settings *from, const char *key, int64_t *sizes, int32_t room);

// Overwrites a height and a width from a list of both, or from one size.
void setting_pair(const settings *from, const char *key, int64_t pair[2]);

// Says that the setting's value is not supported, and what would be, unless that is NULL.
void refuse_setting(const settings *from, const char *key, const char *supported);

// Each refuses a setting that is there, unless it has this text, or is off: false, 0 or empty.
void require_text(const settings *from, const char *key, const char *text);
void require_off(const settings *from, const char *key);

// The list ends with NULL. Any other setting must be off; or, in the second, null.
void require_others_off(const settings *from, const char *const *known);
void require_known(const settings *from, const char *const *known);

#endif
