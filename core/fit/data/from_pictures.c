// Samples from picture files. All are looked through once, and then decoded when they are needed.
#include "base/resources.h"
#include "fit/data/from_arrays.h"
#include "formats/pictures/survey.h"

#include <inttypes.h>
#include <math.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

enum { LARGEST_DEFAULT_SIDE = 64, LARGEST_SIDE = 4096 };

typedef struct picture_samples {
    spool only; // the picture, if the data is one file
    // The first pictures as samples, and whether each is there yet.
    int64_t slots;
    uint8_t *cache;
    bool *filled;
} picture_samples;

// ---- Samples ------------------------------------------------------------------------------------

// `lacks_library` is set if the failure is this build's, and not the file's.
static bool decode_row(const nn_dataset *data, const reporter *to, int64_t row, int32_t enough,
                       picture *image, bool *lacks_library)
{
    const picture_samples *stored = data->source.state;
    reporter about = {to->nn, names_at(&data->paths, (int32_t)row), to->held};
    spool file = spool_borrow(stored->only.memory, stored->only.bytes);
    if (!stored->only.memory && !spool_open_loaded(&about, about.subject, &file))
        return false;
    *lacks_library = !picture_check_build(&about, file);
    bool good = !*lacks_library && picture_decode(&about, file, &data->pictures, enough, image);
    spool_close(&file);
    return good;
}

// A pretrained network is used to sharp pictures, so for a crop the filter has pixels to spare.
static int32_t enough_pixels(const nn_dataset *data)
{
    double side = fmax((double)data->sample.sizes[1], (double)data->sample.sizes[2]);
    return (int32_t)(data->pictures.crop ? 2 * side / data->pictures.crop : side);
}

static bool make_sample(const nn_dataset *data, const reporter *to, int64_t row, void *planes)
{
    picture image = {0};
    bool good = decode_row(data, to, row, enough_pixels(data), &image, &(bool){false}) &&
                picture_fit(to, &image, &data->pictures, data->sample, planes);
    free(image.pixels);
    return good;
}

static size_t sample_bytes(const nn_dataset *data)
{
    return (size_t)shape_elements(data->sample) * picture_level_bytes(&data->pictures);
}

void planes_to_values(const nn_dataset *data, const void *planes, double *values)
{
    nn_array levels = {.data = planes,
                       .dtype = picture_form_is_deep(&data->pictures) ? NN_F32 : NN_U8};
    array_to_f64(&levels, 0, 1, shape_elements(data->sample), values);
}

// A picture that was left out is all zeros.
static bool picture_sample(const nn_dataset *data, const reporter *to, int64_t row, double *values)
{
    const picture_samples *stored = data->source.state;
    size_t bytes = sample_bytes(data);
    bool cached = row < stored->slots;
    uint8_t *planes = cached ? stored->cache + (size_t)row * bytes : allocate(to, bytes, 1);
    bool good = planes && ((cached && stored->filled[row]) || data->dropped[row] ||
                           make_sample(data, to, row, planes));
    if (good)
        planes_to_values(data, planes, values);
    if (cached)
        stored->filled[row] = good;
    else
        free(planes);
    return good;
}

static void close_pictures(void *state)
{
    picture_samples *stored = state;
    if (!stored)
        return;
    spool_close(&stored->only);
    free(stored->cache);
    free(stored->filled);
    free(stored);
}

static bool make_cache(nn_dataset *data)
{
    enum { MEMORY_SHARE = 8 };
    picture_samples *stored = data->source.state;
    size_t room = memory_limit() / MEMORY_SHARE;
    room = (size_t)data->cache_bytes < room ? (size_t)data->cache_bytes : room;
    int64_t slots = (int64_t)(room / sample_bytes(data));
    stored->slots = slots < data->count ? slots : data->count;
    free(stored->cache);
    free(stored->filled);
    stored->cache = allocate(&data->to, (size_t)stored->slots, sample_bytes(data));
    stored->filled = allocate(&data->to, (size_t)stored->slots, sizeof *stored->filled);
    return stored->cache && stored->filled;
}

// ---- The survey ---------------------------------------------------------------------------------

typedef struct surveyor {
    const nn_dataset *data;
    atomic_int_fast64_t *next_row; // shared, as `broken` is
    bool *broken;
    bool measures; // and does not only look for broken files
    picture_survey seen;
    error_state failure; // one that is not a file's fault
    pthread_t thread;
} surveyor;

static void *survey_rows(void *argument)
{
    surveyor *self = argument;
    const nn_dataset *data = self->data;
    reporter to = {.held = &self->failure};
    for (int64_t row; (row = (*self->next_row)++) < data->count;) {
        picture image = {0};
        bool lacks_library = false;
        self->broken[row] = !decode_row(data, &to, row, self->measures ? LARGEST_DEFAULT_SIDE : 1,
                                        &image, &lacks_library);
        if (!self->broken[row] && self->measures)
            survey_picture(&self->seen, &image);
        free(image.pixels);
        if (lacks_library || self->failure.code == NN_ERROR_MEMORY)
            *self->next_row = data->count;
        else
            self->failure.code = NN_OK;
    }
    return NULL;
}

// A thread takes address space for its stack and its heap, and may hold a large picture.
static int64_t count_surveyors(int64_t pictures)
{
    enum { MOST = 32, THREAD_BYTES = 512 << 20, PICTURES_A_THREAD = 8 };
    int cores = usable_cores();
    double wanted =
        fmin((double)memory_limit() / THREAD_BYTES, (double)pictures / PICTURES_A_THREAD);
    return (int64_t)fmax(fmin(wanted, fmin(cores, MOST)), 1);
}

static bool survey_pictures(nn_dataset *data, bool measures, bool *broken, picture_survey *seen)
{
    int64_t count = count_surveyors(data->count);
    surveyor *crew = allocate(&data->to, (size_t)count, sizeof *crew);
    if (!crew)
        return false;
    atomic_int_fast64_t next_row = 0;
    for (int64_t i = 0; i < count; i++)
        crew[i] = (surveyor){data, &next_row, .broken = broken, .measures = measures};
    int64_t started = 1;
    while (started < count &&
           pthread_create(&crew[started].thread, NULL, survey_rows, &crew[started]) == 0)
        started++;
    survey_rows(crew);
    for (int64_t i = 0; i < started; i++) {
        if (i)
            pthread_join(crew[i].thread, NULL);
        survey_merge(seen, &crew[i].seen);
        if (crew[i].failure.code != NN_OK)
            nn_fail(data->to.nn, crew[i].failure.code, crew[i].failure.message);
    }
    free(crew);
    return !nn_failed(data->to.nn);
}

// The first few are decoded again, to give their faults in order. It fails if no picture is left.
static bool drop_broken(nn_dataset *data, const bool *broken)
{
    enum { MOST_NAMED = 12 };
    int64_t count = 0;
    for (int64_t row = 0; row < data->count; row++) {
        if (!broken[row])
            continue;
        error_state fault = {.code = NN_OK};
        picture image = {0};
        if (++count <= MOST_NAMED || count == data->count)
            decode_row(data, &(reporter){.held = &fault}, row, 1, &image, &(bool){false});
        free(image.pixels);
        if (count == data->count) {
            nn_fail(data->to.nn, fault.code ? fault.code : NN_ERROR_FILE, fault.message);
            return false;
        }
        if (count <= MOST_NAMED)
            dataset_warn(data, "a picture is left out: %s", fault.message);
        if (!dataset_drop(data, row))
            return false;
    }
    if (count > MOST_NAMED)
        dataset_warn(data, "more broken pictures left out: %" PRId64, count - MOST_NAMED);
    return true;
}

// ---- Reading ------------------------------------------------------------------------------------

static bool choose_shape(nn_dataset *data, const picture_survey *seen,
                         const nn_dataset_options *options)
{
    data->pictures = survey_form(seen, !options->raw_inputs);
    data->pictures.resizes_arrays = true;
    data->sample = NN_SHAPE((seen->colour ? 3 : 1) + data->pictures.opacity,
                            (int64_t)fmin(seen->height, LARGEST_DEFAULT_SIDE),
                            (int64_t)fmin(seen->width, LARGEST_DEFAULT_SIDE));
    if (options->image_height)
        data->sample = NN_SHAPE(data->sample.sizes[0], options->image_height, options->image_width);
    return (options->image_height <= LARGEST_SIDE && options->image_width <= LARGEST_SIDE) ||
           BAD_ARGUMENT(&data->to, "the image size is above %d", LARGEST_SIDE);
}

static bool take_model_shape(nn_dataset *data, const recipe *form)
{
    data->sample = form->sample;
    data->pictures = form->pictures;
    int64_t colours = form->sample.sizes[0] - form->pictures.opacity;
    return (form->kind == SAMPLES_PIXELS && (colours == 1 || colours == 3)) ||
           BAD_FILE(&data->to, "holds pictures, but the model was trained on %s",
                    form->kind == SAMPLES_TABLE ? "a table"
                                                : "arrays other than grey or RGB pixels");
}

// Takes `only` over, which has no data unless it is the one picture.
static bool take_pictures(nn_dataset *data, spool only, const request *asked)
{
    picture_samples *stored = allocate(&data->to, 1, sizeof *stored);
    if (!stored) {
        spool_close(&only);
        return false;
    }
    stored->only = only;
    data->source = (sample_source){picture_sample, close_pictures, .state = stored};
    data->kind = SAMPLES_PIXELS;
    data->pictures.aligned = true;
    picture_survey seen = {0};
    bool *broken = allocate(&data->to, (size_t)data->count, sizeof *broken);
    bool good = broken && (!asked->form || take_model_shape(data, asked->form)) &&
                survey_pictures(data, !asked->form, broken, &seen) && drop_broken(data, broken) &&
                (asked->form || choose_shape(data, &seen, &asked->options)) && make_cache(data);
    free(broken);
    return good;
}

bool read_picture_folder(nn_dataset *data, const char *folder, const request *asked)
{
    data->target_name = copy_text(&data->to, "class");
    return (!asked->wants_targets || begin_targets(data, 1)) &&
           find_pictures(data, folder, asked) && take_pictures(data, (spool){0}, asked);
}

bool read_one_picture(nn_dataset *data, spool file, const request *asked)
{
    data->count = 1;
    bool good =
        (!asked->wants_targets ||
         BAD_FILE(&data->to, "is one picture: give a folder with a subfolder for each class")) &&
        names_add(&data->to, &data->paths, span_of(data->to.subject)) >= 0 &&
        spool_load(&data->to, &file);
    if (!good)
        spool_close(&file);
    return good && take_pictures(data, file, asked);
}

bool reshape_pictures(nn_dataset *data, nn_shape sample, const picture_form *form)
{
    if (data->kind != SAMPLES_PIXELS)
        return true;
    nn_shape before = data->sample;
    bool from_files = data->paths.count;
    int64_t channels = sample.sizes[0];
    if (from_files || (is_grey_or_rgb(before) && (channels < 1 || is_grey_or_rgb(sample)))) {
        if (channels >= 1 && channels <= 4)
            data->sample.sizes[0] = channels;
        for (int axis = 1; axis <= 2 && !data->size_given; axis++)
            if (sample.sizes[axis] > 0 && sample.sizes[axis] <= LARGEST_SIDE)
                data->sample.sizes[axis] = sample.sizes[axis];
    }
    data->pictures = *form;
    data->pictures.opacity = from_files && data->sample.sizes[0] % 2 == 0;
    data->pictures.resizes_arrays |= !shapes_equal(before, data->sample);
    dataset_summarize(data);
    return !from_files || make_cache(data);
}
