// Finds the samples and the targets of each part: in one file of arrays, or a folder of IDX files.
#include "fit/data/from_arrays.h"
#include "fit/data/part_names.h"

#include <stdlib.h>
#include <string.h>

enum { SAMPLES, TARGETS, ROLES };

// A trained model is given one part, as its first.
static int choose_parts(const request *asked, const bool present[NO_PART], int chosen[PARTS])
{
    for (int part = 0; part < PARTS; part++)
        chosen[part] = !part || (present[part] && !asked->form) ? part : NO_PART;
    if (asked->form && part_to_predict(present) != NO_PART)
        chosen[TRAINING_PART] = part_to_predict(present);
    return chosen[TRAINING_PART];
}

// ---- One file -----------------------------------------------------------------------------------

// The array of this part that is called by the earliest of the words, or -1. One whose name tells
// no part is for training.
static int32_t find_array(const nn_arrays *arrays, const char *const *words, int part)
{
    int32_t found = -1;
    for (; *words && found < 0; words++) {
        for (int32_t i = 0; i < nn_arrays_count(arrays); i++) {
            part_name name = read_part_name(nn_arrays_name(arrays, i));
            if (strcmp(name.rest.text, *words) != 0)
                continue;
            if (name.part == part)
                return i;
            if (name.part == NO_PART && part == TRAINING_PART && found < 0)
                found = i;
        }
    }
    return found;
}

static void find_arrays(const nn_arrays *arrays, const request *asked, int part,
                        int32_t found[ROLES])
{
    static const char *const usual[ROLES][10] = {
        {"x", "images", "image", "inputs", "input", "features", "samples", "data"},
        {"y", "labels", "label", "targets", "target"}};
    const char *target = asked->options.target;
    part_name given = read_part_name(target ? target : "");
    const char *const named[] = {given.rest.text, NULL};
    found[SAMPLES] = find_array(arrays, usual[SAMPLES], part);
    found[TARGETS] = find_array(arrays, target ? named : usual[TARGETS], part);
    if (part == TRAINING_PART && nn_arrays_has(arrays, target) && given.part != TEST_PART)
        found[TARGETS] = names_find(&arrays->names, span_of(target));
    if (part == TRAINING_PART && !asked->wants_targets && nn_arrays_count(arrays) == 1)
        found[SAMPLES] = 0;
}

static bool refuse_absent(nn_dataset *data, const nn_arrays *arrays, const request *asked,
                          const int32_t found[ROLES])
{
    char present[400];
    names_list(&arrays->names, present, sizeof present);
    const char *target = asked->options.target ? asked->options.target : "y";
    bool has_samples = found[SAMPLES] >= 0;
    return BAD_FILE(&data->to, "has no array \"%s\" with the %s; it holds %s",
                    has_samples ? target : "x", has_samples ? "targets" : "samples",
                    *present ? present : "none");
}

bool read_array_samples(nn_dataset *data, spool file, const char *path, const request *asked)
{
    nn_arrays *arrays = keep_arrays(data, arrays_from_spool(data->to.nn, file, path));
    if (!arrays)
        return false;
    int32_t found[NO_PART][ROLES];
    bool present[NO_PART];
    for (int part = 0; part < NO_PART; part++) {
        find_arrays(arrays, asked, part, found[part]);
        present[part] =
            found[part][SAMPLES] >= 0 && (found[part][TARGETS] >= 0 || !asked->wants_targets);
        if (found[part][SAMPLES] >= 0 && !present[part])
            dataset_warn(data, "the array \"%s\" is passed over, as it has no targets",
                         nn_arrays_name(arrays, found[part][SAMPLES]));
    }
    int chosen[PARTS];
    if (!present[choose_parts(asked, present, chosen)])
        return refuse_absent(data, arrays, asked, found[TRAINING_PART]);
    const array_entry *entries[ROLES][PARTS] = {0};
    for (int part = 0; part < PARTS; part++)
        for (int role = 0; chosen[part] != NO_PART && role <= asked->wants_targets; role++)
            entries[role][part] = arrays_rows_at(arrays, found[chosen[part]][role]);
    return take_entries(data, entries[SAMPLES], entries[TARGETS], asked);
}

// ---- A folder of IDX files ----------------------------------------------------------------------

typedef const char *idx_names[NO_PART][ROLES];

// A plain file sorts before its gzipped copy, and is the one taken.
static bool find_idx_files(nn_dataset *data, const names *entries, idx_names found)
{
    bool any = false;
    for (int32_t i = 0; i < entries->count; i++) {
        const char *name = names_at(entries, i);
        part_name words = read_part_name(name);
        bool labels = strstr(words.rest.text, "labels");
        bool named = has_suffix(name, "ubyte") || has_suffix(name, "ubyte.gz") ||
                     has_suffix(name, ".idx") || has_suffix(name, ".idx.gz");
        if (!named || words.part == NO_PART || !(labels || strstr(words.rest.text, "images")))
            continue;
        const char **slot = &found[words.part][labels ? TARGETS : SAMPLES];
        if (*slot && strncmp(*slot, name, strlen(*slot)) != 0)
            return BAD_FILE(&data->to, "holds both %s and %s: keep one dataset in a folder", *slot,
                            name);
        if (!*slot)
            *slot = name;
        any = true;
    }
    return any;
}

static const array_entry *read_idx(nn_dataset *data, const char *folder, idx_names found, int part,
                                   int role)
{
    static const char *const parts[NO_PART] = {"train", "val", "t10k", "pred"};
    if (!found[part][role]) {
        report(&data->to, NN_ERROR_FILE, "the file %s-%s-ubyte, gzipped or not, is missing",
               parts[part], role == SAMPLES ? "images-idx3" : "labels-idx1");
        return NULL;
    }
    char *path = path_inside(&data->to, folder, found[part][role]);
    reporter about = {.nn = data->to.nn, .subject = path};
    spool file;
    nn_arrays *arrays = path && spool_open(&about, path, &file)
                            ? keep_arrays(data, arrays_from_spool(about.nn, file, path))
                            : NULL;
    bool good = arrays && (nn_arrays_count(arrays) == 1 || BAD_FILE(&about, "is not an IDX file"));
    free(path);
    return good ? arrays_rows_at(arrays, 0) : NULL;
}

bool read_idx_folder(nn_dataset *data, const char *folder, const request *asked)
{
    names files = {0};
    idx_names found = {0};
    bool any = list_folder(&data->to, folder, &files) && find_idx_files(data, &files, found);
    bool present[NO_PART];
    for (int part = 0; part < NO_PART; part++)
        present[part] = found[part][SAMPLES] || found[part][TARGETS];
    int chosen[PARTS];
    choose_parts(asked, present, chosen);
    const array_entry *entries[ROLES][PARTS] = {0};
    for (int part = 0; any && part < PARTS; part++)
        for (int role = 0; chosen[part] != NO_PART && role <= asked->wants_targets; role++)
            entries[role][part] = read_idx(data, folder, found, chosen[part], role);
    names_free(&files);
    request labelled = *asked;
    labelled.options.target = "label";
    return any && take_entries(data, entries[SAMPLES], entries[TARGETS], &labelled);
}
