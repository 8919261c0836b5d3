// A folder's JSON files, and the checked values in them.
#include "models/settings.h"

#include "formats/arrays/arrays.h"
#include "models/folder.h"

#include <stdlib.h>

// Past any real model's, and small enough that a product of two or of three small ones is safe.
enum { LARGEST_SIZE = 1 << 24 };

settings settings_read(nn_context *nn, const char *folder, const char *name)
{
    settings read = {.to = {.nn = nn, .subject = name}};
    char *path = folder ? path_inside(&read.to, folder, name) : NULL;
    read.to.subject = path;
    spool file;
    if (!path || nn_failed(nn) || !folder_has(folder, name) || !spool_open(&read.to, path, &file))
        return read;
    size_t mark = SPOOL_STARTS_WITH(&file, "\xEF\xBB\xBF") ? 3 : 0;
    read.json = read_json(&read.to, &file, mark, file.bytes - mark, "the file");
    if (read.json && !json_is_object(read.json))
        report(&read.to, NN_ERROR_FORMAT, "is not a JSON object");
    spool_close(&file);
    return read;
}

void settings_free(settings *file)
{
    json_decref(file->json);
    free((char *)file->to.subject);
    *file = (settings){0};
}

json_t *setting(const settings *from, const char *key)
{
    json_t *value = json_object_get(from->json, key);
    return json_is_null(value) ? NULL : value;
}

static short_text value_text(const settings *from, const char *key)
{
    locale_t callers = uselocale(c_locale());
    char *text =
        json_dumps(json_object_get(from->json, key), JSON_ENCODE_ANY | JSON_REAL_PRECISION(15));
    uselocale(callers);
    short_text shown = format_short("%s", text ? text : "left out");
    free(text);
    return shown;
}

// Whether the setting is there and good. One that is there and not good fails.
static bool accept(const settings *from, const char *key, bool good, const char *wanted)
{
    if (!setting(from, key))
        return false;
    return good || BAD_FILE(&from->to, "\"%s\" is %s, but must be %s", key,
                            value_text(from, key).text, wanted);
}

settings settings_inside(const settings *outer, const char *key)
{
    json_t *value = setting(outer, key);
    return (settings){outer->to,
                      accept(outer, key, json_is_object(value), "an object") ? value : NULL};
}

bool is_whole(const json_t *value, int64_t least)
{
    double number = json_number_value(value);
    return json_is_number(value) && number >= (double)least && number <= LARGEST_SIZE &&
           number == (double)(int64_t)number;
}

static int64_t whole_setting(const settings *from, const char *key, int64_t least, int64_t fallback)
{
    const json_t *value = setting(from, key);
    short_text wanted = format_short("a whole number from %d to %d", (int)least, LARGEST_SIZE);
    return accept(from, key, is_whole(value, least), wanted.text)
               ? (int64_t)json_number_value(value)
               : fallback;
}

int64_t setting_size(const settings *from, const char *key, int64_t fallback)
{
    return whole_setting(from, key, 1, fallback);
}

int64_t setting_count(const settings *from, const char *key, int64_t fallback)
{
    return whole_setting(from, key, 0, fallback);
}

double setting_positive(const settings *from, const char *key, double fallback)
{
    double number = json_number_value(setting(from, key));
    return accept(from, key, number > 0, "a number above 0") ? number : fallback;
}

double setting_share(const settings *from, const char *key, double fallback)
{
    const json_t *value = setting(from, key);
    double number = json_number_value(value);
    bool good = json_is_number(value) && number >= 0 && number <= 1;
    return accept(from, key, good, "a number from 0 to 1") ? number : fallback;
}

bool setting_flag(const settings *from, const char *key, bool fallback)
{
    const json_t *value = setting(from, key);
    return accept(from, key, json_is_boolean(value), "true or false") ? json_is_true(value)
                                                                      : fallback;
}

const char *setting_text(const settings *from, const char *key, const char *fallback)
{
    const char *text = json_string_value(setting(from, key));
    return accept(from, key, text != NULL, "text") ? text : fallback;
}

int32_t setting_sizes(const settings *from, const char *key, int64_t *sizes, int32_t room)
{
    const json_t *list = setting(from, key);
    size_t count = json_array_size(list);
    bool good = count > 0 && count <= (size_t)room;
    for (size_t i = 0; good && i < count; i++)
        good = is_whole(json_array_get(list, i), 1);
    if (!accept(from, key, good, format_short("a list of at most %d sizes", room).text))
        return 0;
    for (size_t i = 0; i < count; i++)
        sizes[i] = (int64_t)json_number_value(json_array_get(list, i));
    return (int32_t)count;
}

void setting_pair(const settings *from, const char *key, int64_t pair[2])
{
    if (json_array_size(setting(from, key)) == 2)
        setting_sizes(from, key, pair, 2);
    else if (setting(from, key))
        pair[0] = pair[1] = setting_size(from, key, 1);
}

void refuse_setting(const settings *from, const char *key, const char *supported)
{
    report(&from->to, NN_ERROR_UNSUPPORTED, "\"%s\" is %s, which is not supported%s%s", key,
           value_text(from, key).text, supported ? ". Supported: " : "",
           supported ? supported : "");
}

void require_text(const settings *from, const char *key, const char *text)
{
    if (strcmp(setting_text(from, key, text), text) != 0)
        refuse_setting(from, key, text);
}

void require_off(const settings *from, const char *key)
{
    const json_t *value = setting(from, key);
    if (json_is_true(value) || json_number_value(value) != 0 || json_string_length(value) ||
        json_array_size(value) || json_object_size(value))
        refuse_setting(from, key, NULL);
}

static bool is_listed(const char *key, const char *const *list)
{
    while (*list && strcmp(*list, key) != 0)
        list++;
    return *list != NULL;
}

void require_others_off(const settings *from, const char *const *known)
{
    for (void *at = json_object_iter(from->json); at; at = json_object_iter_next(from->json, at))
        if (!is_listed(json_object_iter_key(at), known))
            require_off(from, json_object_iter_key(at));
}

void require_known(const settings *from, const char *const *known)
{
    for (void *at = json_object_iter(from->json); at; at = json_object_iter_next(from->json, at)) {
        const char *key = json_object_iter_key(at);
        if (setting(from, key) && !is_listed(key, known))
            refuse_setting(from, key, NULL);
    }
}
