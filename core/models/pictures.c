// How a folder says to prepare pictures for its model.
#include "models/pictures.h"

#include "formats/pictures/picture.h"

#include <stdlib.h>

enum { MOST_CHANNELS = 4, LARGEST_SIDE = 16384 };
enum { BILINEAR = 2, BICUBIC = 3 }; // as Pillow numbers them

static const double HALVES[] = {0.5, 0.5, 0.5, 0.5};
static const double IMAGENET_MEAN[] = {0.485, 0.456, 0.406, 0.5};
static const double IMAGENET_DEVIATION[] = {0.229, 0.224, 0.225, 0.5};
static const double USUAL_CROP = 0.875;
static const double SMALLEST_CROP = 0.1;

// One number for each channel, or one for all. Each is divided by `scale`.
static void read_levels(const settings *from, const char *key, int64_t channels,
                        const double *fallback, double scale, double *levels)
{
    const json_t *given = setting(from, key);
    for (int64_t i = 0; i < channels; i++) {
        size_t place = json_array_size(given) == 1 ? 0 : (size_t)i;
        const json_t *item = json_is_array(given) ? json_array_get(given, place) : given;
        if (given && !json_is_number(item))
            refuse_setting(from, key, "a number for each channel");
        levels[i] = (given ? json_number_value(item) : fallback[i]) / scale;
    }
}

static bool check_channels(site root, int64_t channels)
{
    return channels <= MOST_CHANNELS ||
           FAIL(&root.config->to, NN_ERROR_UNSUPPORTED,
                "the model takes %lld channels, but a picture has at most %d", (long long)channels,
                MOST_CHANNELS);
}

static void set_picture(const settings *from, nn_pretrained_info *info, int64_t channels,
                        const int64_t size[2])
{
    info->picture = NN_SHAPE(channels, size[0], size[1]);
    if (size[0] > LARGEST_SIDE || size[1] > LARGEST_SIDE)
        report(&from->to, NN_ERROR_UNSUPPORTED, "pictures of %s are too large: a side may be %d",
               shape_text(info->picture).text, LARGEST_SIDE);
    if (info->crop != 0 && (info->crop < SMALLEST_CROP || info->crop > 1))
        report(&from->to, NN_ERROR_UNSUPPORTED,
               "its \"crop_pct\" or \"crop_size\" keeps %g of a picture, not from %g to 1",
               info->crop, SMALLEST_CROP);
    for (int64_t i = 0; i < channels; i++)
        if (info->deviation[i] <= 0)
            report(&from->to, NN_ERROR_FORMAT, "its \"image_std\" or \"std\" must be above 0");
}

// ---- transformers -------------------------------------------------------------------------------

// Returns whether the setting gives the shorter side, and not both.
static bool read_size(const settings *from, const char *key, int64_t size[2])
{
    static const char *const known[] = {"height", "width", "shortest_edge", NULL};
    if (!json_is_object(setting(from, key))) {
        setting_pair(from, key, size);
        return false;
    }
    settings sides = settings_inside(from, key);
    require_others_off(&sides, known);
    size[0] = setting_size(&sides, "height", setting_size(&sides, "shortest_edge", size[0]));
    size[1] = setting_size(&sides, "width", setting_size(&sides, "shortest_edge", size[1]));
    return setting(&sides, "shortest_edge") != NULL;
}

// ViT's processor stretches. ConvNeXt's, which ResNets use, crops unless the picture is large.
static void read_geometry(const settings *from, bool is_convnext, nn_pretrained_info *info,
                          int64_t size[2])
{
    enum { CONVNEXT_STRETCHES_FROM = 384 };
    bool keeps_proportions = read_size(from, "size", size);
    if (is_convnext) {
        double crop = setting_positive(from, "crop_pct", USUAL_CROP);
        info->crop = size[0] < CONVNEXT_STRETCHES_FROM ? crop : 0;
    } else if (keeps_proportions && setting_flag(from, "do_center_crop", false)) {
        double shorter_side = (double)size[0];
        read_size(from, "crop_size", size);
        info->crop = (double)size[0] / shorter_side;
    } else if (keeps_proportions) {
        refuse_setting(from, "size", "a height and a width, or a shortest edge with a crop");
    }
    if (is_convnext || !keeps_proportions)
        require_off(from, "do_center_crop");
    int64_t filter = setting_count(from, "resample", is_convnext ? BICUBIC : BILINEAR);
    if (filter != BILINEAR && filter != BICUBIC)
        refuse_setting(from, "resample", "2 (bilinear), 3 (bicubic)");
    info->bicubic = filter == BICUBIC;
}

static void read_normalization(const settings *from, int64_t channels, bool is_imagenet,
                               nn_pretrained_info *info)
{
    static const double zeros[MOST_CHANNELS] = {0}, ones[MOST_CHANNELS] = {1, 1, 1, 1};
    bool rescales = setting_flag(from, "do_rescale", true);
    double scale = rescales ? setting_positive(from, "rescale_factor", 1.0 / UINT8_MAX) : 1;
    const double *mean = is_imagenet ? IMAGENET_MEAN : HALVES;
    const double *deviation = is_imagenet ? IMAGENET_DEVIATION : HALVES;
    const settings none = {.to = from->to};
    if (!setting_flag(from, "do_normalize", true)) {
        from = &none;
        mean = zeros;
        deviation = ones;
    }
    read_levels(from, "image_mean", channels, mean, scale, info->mean);
    read_levels(from, "image_std", channels, deviation, scale, info->deviation);
}

void read_preprocessor(site root, int64_t channels, const int64_t *fixed)
{
    if (!check_channels(root, channels))
        return;
    settings file =
        settings_read(root.config->to.nn, root.info->folder, "preprocessor_config.json");
    const char *key =
        setting(&file, "image_processor_type") ? "image_processor_type" : "feature_extractor_type";
    const char *type = setting_text(&file, key, fixed ? "ViT" : "ConvNext");
    if (!has_prefix(type, "ViT") && !has_prefix(type, "ConvNext"))
        refuse_setting(&file, key, "ViTImageProcessor, ConvNextImageProcessor");
    require_off(&file, "do_pad");
    int64_t size[] = {fixed ? fixed[0] : 224, fixed ? fixed[1] : 224};
    read_geometry(&file, has_prefix(type, "ConvNext"), root.info, size);
    read_normalization(&file, channels, !file.json && !fixed, root.info);
    if (fixed && (size[0] != fixed[0] || size[1] != fixed[1]))
        report(&file.to, NN_ERROR_FORMAT,
               "its \"size\" is %lld by %lld, but the model's \"image_size\" is %lld by %lld",
               (long long)size[0], (long long)size[1], (long long)fixed[0], (long long)fixed[1]);
    set_picture(file.json ? &file : root.config, root.info, channels, size);
    settings_free(&file);
}

// ---- timm ---------------------------------------------------------------------------------------

void read_timm_preprocessing(site root, int64_t channels, const int64_t *fixed)
{
    if (!check_channels(root, channels))
        return;
    nn_pretrained_info *info = root.info;
    settings from = setting(root.config, "pretrained_cfg") // older files have it all at the top
                        ? settings_inside(root.config, "pretrained_cfg")
                        : *root.config;
    int64_t shape[] = {channels, 224, 224};
    setting_sizes(&from, "input_size", shape, COUNT_OF(shape));
    const char *filter = setting_text(&from, "interpolation", "bicubic");
    info->bicubic = strcmp(filter, "bicubic") == 0;
    if (!info->bicubic && strcmp(filter, "bilinear") != 0)
        refuse_setting(&from, "interpolation", "bilinear, bicubic");
    info->crop = setting_positive(&from, "crop_pct", USUAL_CROP);
    if (info->crop == 1 && strcmp(setting_text(&from, "crop_mode", ""), "squash") == 0)
        info->crop = 0;
    else
        require_text(&from, "crop_mode", "center");
    read_levels(&from, "mean", channels, IMAGENET_MEAN, 1.0 / UINT8_MAX, info->mean);
    read_levels(&from, "std", channels, IMAGENET_DEVIATION, 1.0 / UINT8_MAX, info->deviation);
    set_picture(&from, info, channels, fixed ? fixed : shape + 1);
}

// ---- Reading a picture --------------------------------------------------------------------------

static bool read_fitted(const reporter *to, const nn_pretrained_info *info, uint8_t *levels)
{
    picture_form form = {
        .crop = info->crop, .aligned = true, .other_filter = info->bicubic != (info->crop > 0)};
    spool file;
    if (!spool_open_loaded(to, to->subject, &file))
        return false;
    picture image = {0};
    bool good = picture_decode(to, file, &form, 0, &image) &&
                picture_fit(to, &image, &form, info->picture, levels);
    free(image.pixels);
    spool_close(&file);
    return good;
}

nn_tensor nn_pretrained_read_picture(nn_pretrained *model, const char *path)
{
    nn_tensor x = {.context = model ? model->to.nn : NULL};
    if (STATUS_OF(model) != NN_OK)
        return x;
    const nn_pretrained_info *info = &model->info;
    if (info->kind != NN_PRETRAINED_VISION || !path) {
        report(&model->to, NN_ERROR_ARGUMENT, "%s",
               path ? "takes text, not pictures" : "the picture's path is NULL");
        return x;
    }
    const reporter *to = &(reporter){.nn = model->to.nn, .subject = path};
    size_t count = (size_t)shape_elements(info->picture);
    size_t plane = count / (size_t)info->picture.sizes[0];
    uint8_t *levels = allocate(to, count, 1);
    float *values = allocate(to, count, sizeof *values);
    if (levels && values && read_fitted(to, info, levels)) {
        for (size_t i = 0; i < count; i++)
            values[i] = (float)((levels[i] - info->mean[i / plane]) / info->deviation[i / plane]);
        x = nn_from_f32(to->nn, values, with_first_axis(info->picture, 1));
    }
    free(levels);
    free(values);
    return x;
}
