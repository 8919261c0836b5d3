// Samples from picture files, which are decoded when they are needed.
#include "arrays/picture.h"
#include "data/from_arrays.h"

#include <dirent.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum { MAX_DEPTH = 32, SURVEYED_PICTURES = 64, LARGEST_DEFAULT_SIDE = 64, LARGEST_SIDE = 4096 };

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

// ---- Finding the files --------------------------------------------------------------------------

typedef struct search {
    nn_dataset *data;
    bool labelled;
    size_t target_capacity;
    struct stat above[MAX_DEPTH]; // the folders that the search is in, to see a link back to one
    int64_t skipped;
    short_text first_skipped;
} search;

static bool is_folder(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

static bool add_file(search *find, const char *path, const char *label)
{
    nn_dataset *data = find->data;
    bool is_picture =
        has_suffix(path, ".png") || has_suffix(path, ".jpg") || has_suffix(path, ".jpeg");
    if (!is_picture || (find->labelled && !label)) {
        if (!find->skipped++)
            append_text(find->first_skipped.text, sizeof find->first_skipped.text, "%s", path);
        return true;
    }
    if (find->labelled) {
        if (!utf8_is_valid(span_of(label)))
            return BAD_FILE(&data->to, "the name of the class \"%s\" is not UTF-8", label);
        int32_t code = names_add(&data->to, &data->classes, span_of(label));
        if (code < 0 || !RESERVE(&data->to, data->targets, find->target_capacity, data->count + 1))
            return false;
        data->targets[data->count] = code;
    }
    data->count++;
    return names_add(&data->to, &data->paths, span_of(path)) >= 0;
}

static bool enter_folder(search *find, const char *folder, int depth)
{
    const reporter *to = &find->data->to;
    struct stat *here = &find->above[depth < MAX_DEPTH ? depth : 0];
    if (depth == MAX_DEPTH || stat(folder, here) != 0)
        return FAIL(to, NN_ERROR_FILE, "%s cannot be entered, or lies too deep", folder);
    for (int i = 0; i < depth; i++)
        if (find->above[i].st_dev == here->st_dev && find->above[i].st_ino == here->st_ino)
            return FAIL(to, NN_ERROR_FILE, "%s is a link to a folder that holds it", folder);
    return true;
}

// A picture's class is the name of the topmost subfolder that holds it.
static bool add_folder(search *find, const char *folder, const char *label, int depth)
{
    const reporter *to = &find->data->to;
    names entries = {0};
    bool good = enter_folder(find, folder, depth) && list_folder(to, folder, &entries);
    for (int32_t i = 0; good && i < entries.count; i++) {
        const char *name = names_at(&entries, i);
        char *path = path_inside(to, folder, name);
        good = path && (is_folder(path) ? add_folder(find, path, label ? label : name, depth + 1)
                                        : add_file(find, path, label));
        free(path);
    }
    names_free(&entries);
    return good;
}

// The first of these subfolders that exists, or NULL. The caller frees it.
static char *find_subfolder(const reporter *to, const char *folder, const char *const *choices)
{
    for (; *choices; choices++) {
        char *path = path_inside(to, folder, *choices);
        if (path && is_folder(path))
            return path;
        free(path);
    }
    return NULL;
}

static bool find_pictures(search *find, const char *folder, bool for_model)
{
    static const char *const test_names[] = {"val", "valid", "validation", "test", "testing", NULL};
    nn_dataset *data = find->data;
    char *training = find_subfolder(&data->to, folder, (const char *[]){"train", "training", NULL});
    char *test = training ? find_subfolder(&data->to, folder, test_names) : NULL;
    // Without a test folder beside it, "train" is a class like any other.
    bool good = (test && for_model) || add_folder(find, test ? training : folder, NULL, 0);
    int64_t first_part = data->count;
    good = good && (!test || add_folder(find, test, NULL, 0));
    data->part_counts[TRAINING_PART] = first_part;
    data->part_counts[TEST_PART] = first_part ? data->count - first_part : 0;
    free(training);
    free(test);
    return good;
}

// ---- Decoding -----------------------------------------------------------------------------------

static bool decode_file(const reporter *to, const char *path, int32_t enough, picture *image)
{
    reporter about = {to->nn, path, to->held};
    input file;
    bool good = input_open(&about, path, &file) && picture_decode(&about, file, enough, image);
    input_close(&file);
    return good;
}

static int32_t longer_side(nn_shape sample)
{
    return (int32_t)(sample.sizes[1] > sample.sizes[2] ? sample.sizes[1] : sample.sizes[2]);
}

static void fit_to_sample(picture *image, nn_shape sample, uint8_t *planes)
{
    picture_resize(image, (int32_t)sample.sizes[0], (int32_t)sample.sizes[1],
                   (int32_t)sample.sizes[2], planes);
    free(image->pixels);
}

// The first pictures, each after a byte that says if it is there.
typedef struct picture_cache {
    int64_t slots;
    uint8_t bytes[];
} picture_cache;

static bool picture_sample(const nn_dataset *data, const reporter *to, int64_t row, double *values)
{
    picture_cache *cache = data->source.state;
    int64_t count = shape_elements(data->sample);
    bool cached = row < cache->slots;
    uint8_t *slot = cached ? cache->bytes + row * (count + 1) : allocate(to, (size_t)count + 1, 1);
    picture image;
    if (slot && !*slot &&
        decode_file(to, names_at(&data->paths, (int32_t)row), longer_side(data->sample), &image)) {
        fit_to_sample(&image, data->sample, slot + 1);
        *slot = true;
    }
    bool good = slot && *slot;
    for (int64_t i = 0; good && i < count; i++)
        values[i] = slot[i + 1];
    if (!cached)
        free(slot);
    return good;
}

// Looks at pictures from all over the folder for their size, and for any colour.
static bool survey_pictures(nn_dataset *data, const nn_dataset_options *options)
{
    nn_shape *sample = &data->sample;
    *sample = NN_SHAPE(1, 1, 1);
    int64_t count = data->count < SURVEYED_PICTURES ? data->count : SURVEYED_PICTURES;
    for (int64_t i = 0; i < count; i++) {
        picture image;
        const char *path = names_at(&data->paths, (int32_t)(i * data->count / count));
        if (!decode_file(&data->to, path, LARGEST_DEFAULT_SIDE, &image))
            return false;
        free(image.pixels);
        int32_t sizes[] = {image.channels, image.height, image.width};
        for (int axis = 0; axis < 3; axis++)
            if (sizes[axis] > sample->sizes[axis])
                sample->sizes[axis] = (int64_t)fmin(sizes[axis], LARGEST_DEFAULT_SIDE);
    }
    if (options->image_height)
        *sample = NN_SHAPE(sample->sizes[0], options->image_height, options->image_width);
    return longer_side(*sample) <= LARGEST_SIDE ||
           BAD_ARGUMENT(&data->to, "the image size is above %d", LARGEST_SIDE);
}

static bool take_model_shape(nn_dataset *data, const recipe *form)
{
    data->sample = form->sample;
    int64_t channels = form->sample.sizes[0];
    return (form->kind == SAMPLES_PIXELS && (channels == 1 || channels == 3)) ||
           BAD_FILE(&data->to, "holds pictures, but the model was trained on %s",
                    form->kind == SAMPLES_TABLE ? "a table"
                                                : "arrays other than grey or RGB bytes");
}

static bool make_cache(nn_dataset *data, int64_t least_slots)
{
    int64_t slots = least_slots + data->cache_bytes / (shape_elements(data->sample) + 1);
    slots = slots < data->count ? slots : data->count;
    free(data->source.state);
    data->kind = SAMPLES_PIXELS;
    picture_cache *cache = allocate(
        &data->to, 1, sizeof *cache + (size_t)(slots * (shape_elements(data->sample) + 1)));
    data->source = (sample_source){picture_sample, free, .state = cache};
    if (cache)
        cache->slots = slots;
    return cache != NULL;
}

bool read_picture_folder(nn_dataset *data, const char *folder, const request *asked)
{
    search find = {.data = data, .labelled = asked->wants_targets};
    if (!find_pictures(&find, folder, asked->form))
        return false;
    if (!data->count)
        return BAD_FILE(&data->to,
                        "holds neither IDX files, such as train-images-idx3-ubyte, nor "
                        "PNG or JPEG files%s",
                        find.labelled ? " in a subfolder for each class" : "");
    if (find.skipped)
        dataset_warn(data, "files passed over, as not PNG or JPEG%s: %" PRId64 ", such as %s",
                     find.labelled ? " or in no class" : "", find.skipped, find.first_skipped.text);
    data->target_count = find.labelled;
    data->target_name = copy_text(&data->to, "class");
    return (asked->form ? take_model_shape(data, asked->form)
                        : survey_pictures(data, &asked->options)) &&
           make_cache(data, 0);
}

bool reshape_pictures(nn_dataset *data, nn_shape sample)
{
    if (sample.sizes[0] == 1 || sample.sizes[0] == 3)
        data->sample.sizes[0] = sample.sizes[0];
    for (int axis = 1; axis <= 2 && !data->size_given; axis++)
        if (sample.sizes[axis] > 0 && sample.sizes[axis] <= LARGEST_SIDE)
            data->sample.sizes[axis] = sample.sizes[axis];
    dataset_summarize(data);
    return make_cache(data, 0);
}

bool read_one_picture(nn_dataset *data, spool bytes, const request *asked)
{
    input file;
    if (!input_from_spool(&data->to, &bytes, &file))
        return false;
    picture image;
    data->count = 1;
    bool good =
        (!asked->wants_targets ||
         BAD_FILE(&data->to, "is one picture: give a folder with a subfolder for each class")) &&
        take_model_shape(data, asked->form) && make_cache(data, 1) &&
        names_add(&data->to, &data->paths, span_of(data->to.subject)) >= 0 &&
        picture_decode(&data->to, file, longer_side(data->sample), &image);
    if (good) {
        picture_cache *cache = data->source.state;
        fit_to_sample(&image, data->sample, cache->bytes + 1);
        *cache->bytes = true;
    }
    input_close(&file);
    return good;
}
