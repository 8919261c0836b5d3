// The checkpoint of nn_fit: a model file's content, the state of the run, and its settings.
#include "fit/data/from_arrays.h"
#include "fit/model/run.h"
#include "fit/tuning/tuning.h"
#include "formats/weights/weights.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>
#include <zlib.h>

#define SETTINGS_KEY "nngrad.fit"
#define HISTORY "history"
#define SPLIT "split"

enum { RECORD_NUMBERS = sizeof(epoch_record) / sizeof(double) };

uint32_t sum_targets(uint32_t checksum, const nn_dataset *data, int64_t row)
{
    return (uint32_t)crc32_z(checksum, (const Bytef *)targets_of(data, row),
                             (size_t)data->target_count * sizeof(double));
}

static uint32_t data_checksum(const run *fit)
{
    if (fit->corpus)
        return checksum_of_corpus(fit->corpus);
    uint32_t learned = fit->data->statistics_checksum;
    uint32_t checksum = learned ? learned : checksum_of_recipe(&fit->model->form);
    row_walk walk = walk_in_order(fit->data, USES_ALL & ~USE_DROPPED);
    for (int64_t row; (row = next_row(&walk)) >= 0;)
        checksum = sum_targets(checksum, fit->data, row);
    return checksum;
}

// ---- Settings -----------------------------------------------------------------------------------

static const char *const decays[] = {"constant", "step", "cosine", "linear"};

// What a resumed run must share with the one that wrote the file.
static json_t *describe_settings(const run *fit)
{
    static const char *const rules[] = {"sgd", "adam", "adamw", "adagrad", "rmsprop"};
    static const char *const precisions[] = {"fp32", "bf16", "f16", "tf32"};
    const nn_fit_options *given = &fit->options;
    json_t *settings = json_pack(
        "{s:s, s:I, s:s, s:s, s:I, s:I, s:I, s:I, s:f, s:f, s:f, s:f, s:f, s:f, s:s, s:I, s:I, "
        "s:I}",
        "model", nn_model_layers(fit->model), "seed", (json_int_t)given->seed, "optimizer",
        rules[given->rule], "schedule", decays[given->decay], "batch", (json_int_t)given->batch,
        "accumulate", (json_int_t)given->accumulate, "warmup", (json_int_t)given->warmup_steps,
        "patience", (json_int_t)given->patience, "rate", given->rate, HEAD_RATE_SETTING,
        fit->head_rate, "weight decay", given->weight_decay, "momentum", given->momentum, "clip",
        given->clip, "label smoothing", given->label_smoothing, "precision",
        precisions[nn_context_precision(fit->to.nn)], TRAINED_SETTING,
        (json_int_t)nn_layer_parameter_count(fit->model->network, true) + held_text_parameters(fit),
        COUNT_SETTING, (json_int_t)fit->training_count, CHECKSUM_SETTING,
        (json_int_t)fit->data_checksum);
    const tuning *tuned = fit->model->tuned;
    return tuned ? json_with_member(settings, "checksum of the base model",
                                    json_integer(tuned->origin))
                 : settings;
}

static json_int_t saved_integer(const run *fit, const char *name)
{
    return json_integer_value(json_object_get(fit->saved_settings, name));
}

// So a run goes on as it began, whatever this version would choose.
static bool adopt_choices(run *fit)
{
    nn_fit_options *options = &fit->options;
    const json_t *saved = fit->saved_settings;
    if (!options->epochs && !options->patience)
        options->patience = saved_integer(fit, "patience");
    if (!options->epochs)
        options->epochs = saved_integer(fit, EPOCHS_SETTING);
    fit->epochs_too_early = saved_integer(fit, TOO_EARLY_SETTING);
    if (options->weight_decay < 0)
        options->weight_decay = json_number_value(json_object_get(saved, "weight decay"));
    if (options->clip == NN_FIT_CHOOSE)
        options->clip = json_number_value(json_object_get(saved, "clip"));
    if (options->batch == NN_FIT_CHOOSE)
        options->batch = saved_integer(fit, "batch");
    if (options->warmup_steps == NN_FIT_CHOOSE)
        options->warmup_steps = saved_integer(fit, "warmup");
    if (options->rate == NN_FIT_CHOOSE && fit->model->untrained_head)
        fit->head_rate = json_number_value(json_object_get(saved, HEAD_RATE_SETTING));
    if (options->rate == NN_FIT_CHOOSE)
        options->rate = json_number_value(json_object_get(saved, "rate"));
    const char *decay = json_string_value(json_object_get(saved, "schedule"));
    for (int32_t i = 0; decay && options->decay == NN_FIT_CHOOSE && i < COUNT_OF(decays); i++)
        if (strcmp(decay, decays[i]) == 0)
            options->decay = i;
    return check_options(fit);
}

static short_text setting_text(const json_t *value)
{
    if (json_is_number(value))
        return exact_text(json_number_value(value));
    return format_short("%s", json_is_string(value) ? json_string_value(value) : "unknown");
}

static bool check_settings(const run *fit, nn_arrays *arrays)
{
    json_t *saved = fit->saved_settings;
    json_t *now = describe_settings(fit);
    if (!now)
        report(&arrays->to, NN_ERROR_MEMORY, "out of memory");
    for (void *at = json_object_iter(now); at; at = json_object_iter_next(now, at)) {
        const json_t *before = json_object_get(saved, json_object_iter_key(at));
        if (!json_equal(before, json_object_iter_value(at)))
            report(
                &arrays->to, NN_ERROR_ARGUMENT,
                "is from another run: its %s is %s, not %s. Resume with the same data and options",
                json_object_iter_key(at), setting_text(before).text,
                setting_text(json_object_iter_value(at)).text);
    }
    json_decref(now);
    return !nn_failed(arrays->to.nn);
}

// ---- Resuming -----------------------------------------------------------------------------------

static bool restore_history(run *fit, nn_arrays *arrays)
{
    const nn_array *history = nn_arrays_get(arrays, HISTORY);
    const run_position *at = &fit->position;
    nn_model *model = fit->model;
    if (!history)
        return false;
    if (history->dtype != NN_F64 ||
        !shapes_equal(history->shape, NN_SHAPE(at->epoch, RECORD_NUMBERS)) || at->samples < 0 ||
        at->samples > fit->training_count || at->best_epoch < 0 || (at->best_epoch && !fit->best))
        return BAD_FILE(&arrays->to, "its position in the run is damaged");
    if (at->epoch + (at->samples > 0) > fit->options.epochs)
        return BAD_ARGUMENT(&arrays->to, "has got further than the %" PRId64 " epochs asked for",
                            fit->options.epochs);
    if (!RESERVE(&model->to, model->history, model->history_capacity, at->epoch + 1))
        return false;
    memcpy(model->history, history->data, history->bytes);
    model->epochs_done = at->epoch;
    return true;
}

static bool refuse_other_data(const run *fit)
{
    return BAD_ARGUMENT(
        &fit->saved->to,
        "is from another run: its data differs, or has files that its version passed over. Resume "
        "with the same data and options, or start from it with --model");
}

// The weights expect the encoding that they were trained with. A folder states its own.
static bool adopt_recipe(run *fit)
{
    if (fit->model->tuned)
        return true;
    recipe saved = {0};
    json_t *description = metadata_json(fit->saved, DATA_KEY);
    bool good = description && recipe_from_json(&fit->saved->to, description, &saved);
    json_decref(description);
    recipe *form = &fit->model->form;
    if (good && !(shapes_equal(recipe_input_shape(&saved), recipe_input_shape(form)) &&
                  recipe_output_count(&saved) == recipe_output_count(form)))
        good = refuse_other_data(fit);
    recipe_free(good ? form : &saved);
    if (good)
        *form = saved;
    return good && reshape_pictures(fit->data, form->sample, &form->pictures);
}

static bool adopt_split(run *fit)
{
    nn_dataset *data = fit->data;
    if (!data)
        return true;
    if (!nn_arrays_has(fit->saved, SPLIT))
        return (!fit->model->tuned && migrate_first_format(fit)) || refuse_other_data(fit);
    const nn_array *split = nn_arrays_get(fit->saved, SPLIT);
    bool fits = split && split->dtype == NN_U8 && shapes_equal(split->shape, NN_SHAPE(data->count));
    for (int64_t row = 0; fits && row < data->count; row++)
        fits = !data->dropped[row] || ((const uint8_t *)split->data)[row] == USE_DROPPED;
    if (fits)
        memcpy(data->uses, split->data, split->bytes);
    return fits || refuse_other_data(fit);
}

bool checkpoint_open(run *fit)
{
    const char *path = fit->options.checkpoint;
    if (path || fit->options.group)
        fit->data_checksum = data_checksum(fit);
    if (!fit->options.resume)
        return true;
    if (!path)
        return BAD_ARGUMENT(&fit->to, "resuming needs a checkpoint file");
    // A run that was killed before its first checkpoint starts again.
    if (access(path, F_OK) != 0 && errno == ENOENT)
        return true;
    fit->saved = arrays_read(fit->to.nn, path);
    return fit->saved && format_check(fit->saved, SETTINGS_KEY, "training checkpoint") &&
           (fit->saved_settings = metadata_json(fit->saved, SETTINGS_KEY)) && adopt_recipe(fit) &&
           adopt_split(fit) && adopt_choices(fit);
}

static bool resume(run *fit)
{
    bool good = check_settings(fit, fit->saved) &&
                nn_checkpoint_restore(fit->checkpoint, fit->saved) == NN_OK &&
                restore_history(fit, fit->saved);
    nn_arrays_destroy(fit->saved);
    fit->saved = NULL;
    return good;
}

// ---- The run's side -----------------------------------------------------------------------------

bool join_group(run *fit)
{
    nn_group *group = fit->options.group;
    if (!group)
        return true;
    json_t *settings = describe_settings(fit);
    for (void *at = json_object_iter(settings); at; at = json_object_iter_next(settings, at)) {
        short_text value = setting_text(json_object_iter_value(at));
        nn_group_agree(group, json_object_iter_key(at), value.text, strlen(value.text));
    }
    json_decref(settings);
    nn_group_agree(group, "epochs", &fit->options.epochs, sizeof(int64_t));
    int64_t watched = fit->data ? count_rows(fit->data, fit->watched_uses) : 0;
    nn_group_agree(group, "validation samples", &watched, sizeof watched);
    nn_group_agree(group, "where they resume: all must read the same checkpoint", &fit->position,
                   sizeof fit->position);
    return nn_group_join(group, fit->changing, fit->optimizer) == NN_OK;
}

static bool writes_files(const run *fit)
{
    return fit->checkpoint && nn_group_rank(fit->options.group) == 0;
}

bool checkpoint_prepare(run *fit)
{
    const char *path = fit->options.checkpoint;
    if (!path)
        return true;
    nn_checkpoint *parts = fit->checkpoint = nn_checkpoint_create(fit->to.nn);
    nn_checkpoint_add_layer(parts, "model", fit->changing);
    nn_checkpoint_add_optimizer(parts, "optimizer", fit->optimizer);
    if (fit->best)
        nn_checkpoint_add_layer(parts, "best", fit->best);
    nn_checkpoint_add_data(parts, "position", &fit->position, NN_I64,
                           NN_SHAPE(sizeof fit->position / sizeof(int64_t)));
    nn_checkpoint_add_data(parts, "losses", &fit->losses, NN_F64,
                           NN_SHAPE(sizeof fit->losses / sizeof(double)));
    if (fit->corpus)
        nn_checkpoint_add_data(parts, "tokens", &fit->loss_tokens, NN_I64, NN_SCALAR_SHAPE);
    if (!check_safetensors_path(fit->to.nn, path) ||
        (writes_files(fit) && nn_check_writable(fit->to.nn, path) != NN_OK))
        return false;
    return !fit->saved || resume(fit);
}

bool checkpoint_write(run *fit)
{
    nn_arrays *arrays =
        writes_files(fit) ? arrays_create(fit->to.nn, fit->options.checkpoint) : NULL;
    if (arrays) {
        json_t *settings = json_with_member(describe_settings(fit), EPOCHS_SETTING,
                                            json_integer(fit->options.epochs));
        settings =
            json_with_member(settings, TOO_EARLY_SETTING, json_integer(fit->epochs_too_early));
        if (!fit->model->tuned)
            model_describe(fit->model, arrays);
        metadata_set_json(arrays, SETTINGS_KEY, settings);
        if (fit->data)
            nn_arrays_add_data(arrays, SPLIT, fit->data->uses, NN_U8, NN_SHAPE(fit->data->count));
        nn_checkpoint_store(fit->checkpoint, arrays);
        nn_arrays_add_data(arrays, HISTORY, fit->model->history, NN_F64,
                           NN_SHAPE(fit->position.epoch, RECORD_NUMBERS));
        nn_arrays_write(arrays, fit->options.checkpoint);
        nn_arrays_destroy(arrays);
    }
    return !nn_failed(fit->to.nn);
}
