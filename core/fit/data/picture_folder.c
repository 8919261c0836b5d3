// Finds the pictures in a folder, with their classes and the parts of the data.
#include "fit/data/from_arrays.h"
#include "fit/data/part_names.h"
#include "formats/pictures/picture.h"

#include <dirent.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum { MAX_DEPTH = 32 };

bool list_folder(const reporter *to, const char *folder, names *entries)
{
    reporter about = {to->nn, folder, to->held};
    DIR *listing = opendir(folder);
    if (!listing)
        return FAIL_SYSTEM(&about, "open it");
    names found = {0};
    bool good = true;
    for (struct dirent *entry; good && (entry = readdir(listing));)
        if (*entry->d_name != '.' && strcmp(entry->d_name, "__MACOSX") != 0)
            good = names_add(to, &found, span_of(entry->d_name)) >= 0;
    closedir(listing);
    good = good && names_sort(to, &found, entries, NULL);
    names_free(&found);
    return good;
}

// ---- One folder ---------------------------------------------------------------------------------

typedef struct search {
    nn_dataset *data;
    const request *asked;
    int64_t passed_count; // files that are not taken
    short_text first_passed;
} search;

typedef struct folder {
    char *path;
    const char *name;
    const struct folder *parent;
    struct stat status;
    names subfolders;
    names pictures; // paths
    names others;
} folder;

// A file with a picture's suffix is one, if only a broken one. Of any other, the content tells.
static bool is_picture(const char *path)
{
    if (picture_has_suffix(path))
        return true;
    spool file;
    bool found = spool_open(QUIETLY, path, &file) && picture_recognize(&file);
    spool_close(&file);
    return found;
}

static bool sort_entry(const reporter *to, folder *here, const char *name)
{
    char *path = path_inside(to, here->path, name);
    if (!path)
        return false;
    struct stat status;
    bool exists = stat(path, &status) == 0;
    names *list = &here->others;
    if (exists && S_ISDIR(status.st_mode))
        list = &here->subfolders;
    else if ((!exists || S_ISREG(status.st_mode)) && is_picture(path))
        list = &here->pictures;
    bool good = names_add(to, list, span_of(list == &here->subfolders ? name : path)) >= 0;
    free(path);
    return good;
}

static bool check_place(const reporter *to, folder *here)
{
    if (stat(here->path, &here->status) != 0)
        return FAIL(to, NN_ERROR_FILE, "%s cannot be entered", here->path);
    int depth = 0;
    for (const folder *above = here->parent; above; above = above->parent, depth++)
        if (above->status.st_dev == here->status.st_dev &&
            above->status.st_ino == here->status.st_ino)
            return FAIL(to, NN_ERROR_FILE, "%s is a link to a folder that holds it", here->path);
    return depth < MAX_DEPTH || FAIL(to, NN_ERROR_FILE, "%s lies too deep", here->path);
}

// With no parent, the name is a path. Close the folder whatever this returns.
static bool open_folder(const reporter *to, const folder *parent, const char *name, folder *here)
{
    *here = (folder){parent ? path_inside(to, parent->path, name) : copy_text(to, name), name,
                     .parent = parent};
    names entries = {0};
    bool good = here->path && check_place(to, here) && list_folder(to, here->path, &entries);
    for (int32_t i = 0; good && i < entries.count; i++)
        good = sort_entry(to, here, names_at(&entries, i));
    names_free(&entries);
    return good;
}

static void close_folder(folder *here)
{
    free(here->path);
    names_free(&here->subfolders);
    names_free(&here->pictures);
    names_free(&here->others);
}

static void pass_over(search *find, const names *paths)
{
    if (paths->count && !find->passed_count)
        append_text(find->first_passed.text, sizeof find->first_passed.text, "%s",
                    names_at(paths, 0));
    find->passed_count += paths->count;
}

// ---- Classes ------------------------------------------------------------------------------------

// The class of this name, in whatever letter case if there is none just so; or -1.
static int32_t find_class(const names *classes, const char *name)
{
    int32_t code = names_find(classes, span_of(name));
    for (int32_t i = 0; code < 0 && i < classes->count; i++)
        if (span_resembles(span_of(name), names_at(classes, i)))
            code = i;
    return code;
}

static bool add_picture(search *find, const char *path, const char *label)
{
    nn_dataset *data = find->data;
    if (find->asked->wants_targets) {
        if (!utf8_is_valid(span_of(label)))
            return BAD_FILE(&data->to, "the name of the class \"%s\" is not UTF-8", label);
        int32_t code = data->part_counts[TRAINING_PART] ? find_class(&data->classes, label) : -1;
        code = code < 0 ? names_add(&data->to, &data->classes, span_of(label)) : code;
        if (code < 0 || !add_targets(data, &(double){code}, 1))
            return false;
    }
    data->count++;
    return names_add(&data->to, &data->paths, span_of(path)) >= 0;
}

// A picture's class is the name of the topmost subfolder that holds it.
static bool add_pictures(search *find, const folder *here, const char *label)
{
    bool taken = label || !find->asked->wants_targets;
    bool good = true;
    pass_over(find, &here->others);
    if (!taken)
        pass_over(find, &here->pictures);
    for (int32_t i = 0; good && taken && i < here->pictures.count; i++)
        good = add_picture(find, names_at(&here->pictures, i), label);
    for (int32_t i = 0; good && i < here->subfolders.count; i++) {
        folder inner;
        good = open_folder(&find->data->to, here, names_at(&here->subfolders, i), &inner) &&
               add_pictures(find, &inner, label ? label : inner.name);
        close_folder(&inner);
    }
    return good;
}

// ---- Parts --------------------------------------------------------------------------------------

// A folder's part, and what else its name says: "seg" of "seg_train", and nothing of "Train Set 1".
static part_name read_folder_name(const char *name)
{
    static const char *const fillers[] = {"dataset", "data", "set",   "images",
                                          "image",   "imgs", "split", "pictures"};
    part_name words = read_part_name(name);
    char *kept = words.rest.text;
    for (const char *at = kept; *at;) {
        size_t skipped = words.part != NO_PART && is_digit(*at);
        for (int32_t i = 0; !skipped && i < COUNT_OF(fillers); i++)
            skipped = strncmp(at, fillers[i], strlen(fillers[i])) ? 0 : strlen(fillers[i]);
        if (!skipped)
            *kept++ = *at;
        at += skipped ? skipped : 1;
    }
    *kept = '\0';
    return words;
}

// The part that a subfolder is, among those whose names say `stem` too.
static int part_of(const folder *root, int32_t index, const short_text *stem)
{
    part_name words = read_folder_name(names_at(&root->subfolders, index));
    return strcmp(words.rest.text, stem->text) == 0 ? words.part : NO_PART;
}

static bool holds_classes(const reporter *to, const folder *root, int32_t index)
{
    folder inner;
    bool nested = open_folder(to, root, names_at(&root->subfolders, index), &inner) &&
                  inner.subfolders.count > inner.pictures.count;
    close_folder(&inner);
    return nested;
}

// Whether the subfolders are parts, not classes. It takes two parts whose names match; and unless
// they are all there is, one for training that holds classes. So "train" beside "car" is a class.
static bool find_parts(const reporter *to, const folder *root, short_text *stem)
{
    enum { MOST_SUBFOLDERS = 64 };
    int32_t count = root->subfolders.count;
    for (int32_t i = 0; count <= MOST_SUBFOLDERS && i < count; i++) {
        part_name words = read_folder_name(names_at(&root->subfolders, i));
        int32_t matching = 0;
        bool has_other = false;
        for (int32_t j = 0; words.part != NO_PART && j < count; j++) {
            int part = part_of(root, j, &words.rest);
            matching += part != NO_PART;
            has_other |= part != NO_PART && part != words.part;
        }
        *stem = words.rest;
        if (has_other &&
            (matching == count || (words.part == TRAINING_PART && holds_classes(to, root, i))))
            return true;
    }
    return false;
}

// The name of the only thing that matters in a folder, if that is a subfolder; else NULL.
static const char *only_subfolder(const folder *here)
{
    bool only = here->subfolders.count == 1 && !here->pictures.count;
    return only ? names_at(&here->subfolders, 0) : NULL;
}

// Whether it holds a class that training has, or that a trained model knows.
static bool has_known_class(const search *find, const folder *here)
{
    const recipe *form = find->asked->form;
    const names *known = form ? recipe_classes(form) : &find->data->classes;
    for (int32_t i = 0; i < here->subfolders.count; i++)
        if (find_class(known, names_at(&here->subfolders, i)) >= 0)
            return true;
    return !known->count;
}

// A part may be wrapped in another folder, such as seg_train/seg_train or train/images.
static bool add_part(search *find, const folder *parent, const char *name, int part)
{
    folder here;
    bool good = open_folder(&find->data->to, parent, name, &here);
    const char *only = good ? only_subfolder(&here) : NULL;
    part_name inner = read_folder_name(only ? only : "");
    if (only && (inner.part == part || (inner.part == NO_PART && !*inner.rest.text)))
        good = add_part(find, &here, only, part);
    else if (find->asked->wants_targets && part != TRAINING_PART && !has_known_class(find, &here))
        dataset_warn(find->data, "%s is passed over: it has no subfolder for any of the classes",
                     here.path);
    else
        good = good && add_pictures(find, &here, NULL);
    close_folder(&here);
    return good;
}

static bool add_folders_of(search *find, const folder *root, const short_text *stem, int part)
{
    bool good = true;
    for (int32_t i = 0; good && i < root->subfolders.count; i++)
        if (part_of(root, i, stem) == part)
            good = add_part(find, root, names_at(&root->subfolders, i), part);
    return good;
}

static bool add_parts(search *find, const folder *root, const short_text *stem)
{
    nn_dataset *data = find->data;
    bool present[NO_PART + 1] = {0};
    pass_over(find, &root->pictures);
    for (int32_t i = 0; i < root->subfolders.count; i++) {
        int part = part_of(root, i, stem);
        present[part] = true;
        if (!find->asked->form && part >= PARTS)
            dataset_warn(data, "the folder %s is passed over: it is not for training or scoring",
                         names_at(&root->subfolders, i));
    }
    bool good = true;
    if (find->asked->form) {
        for (int part; good && !data->count && (part = part_to_predict(present)) != NO_PART;) {
            good = add_folders_of(find, root, stem, part);
            present[part] = false;
        }
        return good;
    }
    if (!present[TRAINING_PART])
        return BAD_FILE(&data->to, "has folders to score on, but none to train on, such as train/");
    for (int part = 0; good && part < PARTS && (!part || data->count); part++) {
        int64_t before = data->count;
        good = add_folders_of(find, root, stem, part);
        data->part_counts[part] = data->count - before;
    }
    return good;
}

// Unpacking an archive often wraps the data in one more folder.
static bool add_root(search *find, const folder *root)
{
    const reporter *to = &find->data->to;
    short_text stem;
    if (find_parts(to, root, &stem))
        return add_parts(find, root, &stem);
    const char *only = only_subfolder(root);
    bool is_class = find->asked->form && has_known_class(find, root);
    if (!only || is_class || !holds_classes(to, root, 0))
        return add_pictures(find, root, NULL);
    folder inner;
    bool good = open_folder(to, root, only, &inner) && add_root(find, &inner);
    close_folder(&inner);
    return good;
}

bool find_pictures(nn_dataset *data, const char *path, const request *asked)
{
    search find = {.data = data, .asked = asked};
    folder root;
    bool good = open_folder(&data->to, NULL, path, &root) && add_root(&find, &root);
    close_folder(&root);
    if (!good || nn_failed(data->to.nn))
        return false;
    if (!data->count)
        return BAD_FILE(&data->to,
                        "holds neither IDX files, such as train-images-idx3-ubyte, nor pictures "
                        "(PNG, JPEG, WebP, TIFF, BMP or GIF)%s",
                        asked->wants_targets ? " in a subfolder for each class" : "");
    if (find.passed_count)
        dataset_warn(data, "files passed over, as not pictures%s: %" PRId64 ", such as %s",
                     asked->wants_targets ? " or in no class" : "", find.passed_count,
                     find.first_passed.text);
    return true;
}
