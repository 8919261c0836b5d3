// A recipe as files store it: as JSON, which docs/formats.md describes, and as a checksum.
#include "fit/data/dataset.h"

#include <math.h>
#include <string.h>
#include <zlib.h>

// Beyond any sample that fits in a batch, and small enough to allocate on a file's word.
enum { MAX_SAMPLE_VALUES = 1 << 27, MAX_SLOTS = 1 << 20 };

// Their numbers travel as floats.
enum { MAX_BUCKETS = 1 << 24 };

static const char *const kind_names[] = {"table", "array", "pixels"};
static const char *const missing_names[] = {"", "error", "drop", "mean"};

static const char *const column_names[] = {[COLUMN_NUMBERS] = "number",
                                           [COLUMN_TEXT] = "text",
                                           [COLUMN_DATES] = "date",
                                           [COLUMN_TIMES] = "time"};

static int position_of(const json_t *value, const char *const *choices, int count)
{
    for (int i = 0; json_is_string(value) && i < count; i++)
        if (strcmp(json_string_value(value), choices[i]) == 0)
            return i;
    return -1;
}

static json_t *describe_number(json_t *described, const feature *item)
{
    described = json_with_member(described, "mean", json_real(item->mean));
    described = json_with_member(described, "deviation", json_real(item->deviation));
    if (item->typical != item->mean)
        described = json_with_member(described, "typical", json_real(item->typical));
    if (item->kind == COLUMN_NUMBERS)
        return described;
    json_t *periods = json_array();
    for (int32_t i = 0; i < item->cycle_count; i++)
        periods = json_with_item(periods, json_real(item->periods[i]));
    described = json_with_member(described, "kind", json_string(column_names[item->kind]));
    described =
        json_with_member(described, "trend", json_pack("[f, f]", item->earliest, item->latest));
    return json_with_member(described, "periods", periods);
}

static json_t *describe_feature(const feature *item)
{
    json_t *described = item->name ? json_pack("{s:s}", "name", item->name) : json_object();
    if (*item->reading)
        described = json_with_member(described, "reading", json_string(item->reading));
    if (item->buckets)
        return json_with_member(json_with_member(described, "slots", json_integer(item->slots)),
                                "rarity", json_string(item->rarity));
    if (!item->categories.count)
        return describe_number(described, item);
    json_t *list = json_array();
    for (int32_t i = 0; i < item->categories.count; i++)
        list = json_with_item(list, json_string(names_at(&item->categories, i)));
    described = json_with_member(described, "categories", list);
    return json_with_member(described, "commonest", json_integer(item->commonest));
}

static json_t *describe_features(const features *list)
{
    json_t *described = json_array();
    for (int32_t i = 0; i < list->count; i++)
        described = json_with_item(described, describe_feature(&list->items[i]));
    return described;
}

json_t *recipe_to_json(const recipe *form)
{
    json_t *described = json_pack("{s:s, s:b, s:s}", "kind", kind_names[form->kind], "flatten",
                                  form->flatten, "missing", missing_names[form->missing]);
    described = json_with_member(described, "shape", shape_to_json(form->sample));
    if (form->integers)
        described = json_with_member(described, "integers", json_true());
    if (form->kind == SAMPLES_PIXELS)
        described = json_with_member(described, "pictures", picture_form_to_json(&form->pictures));
    described = json_with_member(described, "inputs", describe_features(&form->inputs));
    return json_with_member(described, "outputs", describe_features(&form->outputs));
}

static bool read_number(json_t *described, feature *item)
{
    json_t *kind = NULL;
    json_t *periods = NULL;
    item->typical = NAN;
    if (json_unpack(described, "{s:F, s:F, s?F, s?o, s?o, s?[FF]}", "mean", &item->mean,
                    "deviation", &item->deviation, "typical", &item->typical, "kind", &kind,
                    "periods", &periods, "trend", &item->earliest, &item->latest) ||
        json_array_size(periods) > CYCLES)
        return false;
    if (isnan(item->typical))
        item->typical = item->mean;
    for (size_t i = 0; i < json_array_size(periods); i++)
        if ((item->periods[item->cycle_count++] = json_number_value(json_array_get(periods, i))) <
            1)
            return false;
    int position = kind ? position_of(kind, column_names, COUNT_OF(column_names)) : COLUMN_NUMBERS;
    item->kind = (column_kind)position;
    return item->deviation >= 0 && position >= 0 && position != COLUMN_TEXT &&
           (position != COLUMN_NUMBERS || !periods);
}

static bool read_free_text(const reporter *to, json_t *described, feature *item)
{
    const char *rarity;
    if (json_unpack(described, "{s:s, s:i}", "rarity", &rarity, "slots", &item->slots) ||
        !*rarity || strlen(rarity) > MAX_BUCKETS || item->slots < 1 || item->slots > MAX_SLOTS)
        return false;
    item->kind = COLUMN_TEXT;
    item->buckets = (int32_t)strlen(rarity);
    return (item->rarity = copy_text(to, rarity)) != NULL;
}

static bool read_feature(const reporter *to, json_t *described, feature *item)
{
    const char *name = json_string_value(json_object_get(described, "name"));
    if (name && !(item->name = copy_text(to, name)))
        return false;
    const char *reading = "";
    if (json_unpack(described, "{s?s}", "reading", &reading) || strlen(reading) >= READING_BYTES)
        return false;
    memcpy(item->reading, reading, strlen(reading) + 1);
    if (json_object_get(described, "rarity"))
        return read_free_text(to, described, item);
    json_t *list;
    if (json_unpack(described, "{s:o, s:i}", "categories", &list, "commonest", &item->commonest))
        return read_number(described, item);
    item->kind = COLUMN_TEXT;
    for (size_t i = 0; i < json_array_size(list); i++) {
        const char *word = json_string_value(json_array_get(list, i));
        if (!word || names_add(to, &item->categories, span_of(word)) != (int32_t)i)
            return false;
    }
    return item->commonest >= 0 && item->commonest < item->categories.count;
}

static bool read_features(const reporter *to, const json_t *described, bool named, features *list)
{
    size_t count = json_array_size(described);
    list->items = allocate(to, count, sizeof *list->items);
    for (size_t i = 0; list->items && i < count; i++) {
        feature *item = &list->items[list->count++];
        if (!read_feature(to, json_array_get(described, i), item) ||
            (named ? !item->name : item->kind != COLUMN_NUMBERS))
            return false;
    }
    return list->count > 0;
}

static bool is_consistent(const recipe *form)
{
    for (int32_t i = 0; i < form->outputs.count; i++)
        if (form->outputs.items[i].categories.count ? form->outputs.count > 1
                                                    : form->outputs.items[i].deviation == 0)
            return false;
    int32_t rank = form->sample.rank;
    int64_t values = shape_elements(form->sample);
    return rank > 0 && rank < NN_MAX_RANK && values > 0 && values <= MAX_SAMPLE_VALUES &&
           recipe_bag(form).buckets <= MAX_BUCKETS && recipe_bag(form).slots <= MAX_SLOTS &&
           form->sample.sizes[0] == form->inputs.count &&
           (form->kind != SAMPLES_TABLE || rank == 1) &&
           (form->kind != SAMPLES_PIXELS || rank == 3);
}

bool recipe_from_json(const reporter *to, json_t *description, recipe *form)
{
    int kind = position_of(json_object_get(description, "kind"), kind_names, COUNT_OF(kind_names));
    int missing = position_of(json_object_get(description, "missing"), missing_names,
                              COUNT_OF(missing_names));
    *form = (recipe){.kind = (sample_kind)kind,
                     .missing = (nn_missing)missing,
                     .flatten = json_is_true(json_object_get(description, "flatten")),
                     .integers = json_is_true(json_object_get(description, "integers"))};
    bool good =
        kind >= 0 && missing > 0 &&
        shape_from_json(json_object_get(description, "shape"), &form->sample) &&

        read_features(to, json_object_get(description, "inputs"), kind == SAMPLES_TABLE,
                      &form->inputs) &&
        read_features(to, json_object_get(description, "outputs"), true, &form->outputs) &&
        picture_form_from_json(to, json_object_get(description, "pictures"), &form->pictures) &&
        is_consistent(form);
    return good || BAD_FILE(to, "the description of its inputs and outputs is damaged");
}

static uLong add_statistics(uLong checksum, const features *list)
{
    for (int32_t i = 0; i < list->count; i++) {
        const feature *item = &list->items[i];
        // As floats, so that machines that round a sum differently agree.
        float numbers[] = {(float)item->mean, (float)item->deviation};
        checksum = crc32_z(checksum, (const Bytef *)numbers, sizeof numbers);
        if (item->buckets)
            checksum = crc32_z(checksum, (const Bytef *)item->rarity, (size_t)item->buckets);
        if (item->categories.count)
            checksum = crc32_z(checksum, (const Bytef *)item->categories.text,
                               item->categories.text_bytes);
    }
    return checksum;
}

uint32_t checksum_of_recipe(const recipe *form)
{
    return (uint32_t)add_statistics(add_statistics(0, &form->inputs), &form->outputs);
}
