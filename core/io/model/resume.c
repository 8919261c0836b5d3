// The checkpoint of nn_fit: a model file's content, the state of the run, and its settings.
#include "model/run.h"
#include "weights/weights.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <zlib.h>

#define SETTINGS_KEY "nngrad.fit"
#define HISTORY "history"

enum { RECORD_NUMBERS = sizeof(epoch_record) / sizeof(double) };

static uLong add_statistics(uLong checksum, const features *list)
{
    for (int32_t i = 0; i < list->count; i++) {
        const feature *item = &list->items[i];
        // As floats, so that machines that round a sum differently agree.
        float numbers[] = {(float)item->mean, (float)item->deviation};
        checksum = crc32_z(checksum, (const Bytef *)numbers, sizeof numbers);
        if (item->categories.count)
            checksum = crc32_z(checksum, (const Bytef *)item->categories.text,
                               item->categories.text_bytes);
    }
    return checksum;
}

static json_int_t data_checksum(const run *fit)
{
    const nn_dataset *data = fit->data;
    uLong checksum = add_statistics(0, &fit->model->form.inputs);
    checksum = add_statistics(checksum, &fit->model->form.outputs);
    size_t bytes = (size_t)data->target_count * sizeof *data->targets;
    for (int64_t i = 0; i < data->training_count; i++)
        checksum = crc32_z(
            checksum, (const Bytef *)(data->targets + data->rows[i] * data->target_count), bytes);
    return (json_int_t)checksum;
}

// What a resumed run must share with the one that wrote the file.
static json_t *describe_settings(const run *fit)
{
    static const char *const rules[] = {"sgd", "adam", "adamw", "adagrad", "rmsprop"};
    static const char *const decays[] = {"constant", "step", "cosine", "linear"};
    static const char *const precisions[] = {"fp32", "bf16", "f16"};
    const nn_fit_options *given = &fit->options;
    return json_pack(
        "{s:s, s:I, s:s, s:s, s:I, s:I, s:I, s:I, s:f, s:f, s:f, s:f, s:f, s:s, s:I, s:I}", "model",
        nn_model_layers(fit->model), "seed", (json_int_t)given->seed, "optimizer",
        rules[given->rule], "schedule", decays[given->decay], "batch", (json_int_t)given->batch,
        "accumulate", (json_int_t)given->accumulate, "warmup", (json_int_t)given->warmup_steps,
        "patience", (json_int_t)given->patience, "rate", given->rate, "weight decay",
        given->weight_decay, "momentum", given->momentum, "clip", given->clip, "label smoothing",
        given->label_smoothing, "precision", precisions[nn_context_precision(fit->to.nn)],
        "training samples", (json_int_t)fit->data->training_count, "checksum of the data",
        data_checksum(fit));
}

static short_text setting_text(const json_t *value)
{
    short_text result = {""};
    if (json_is_number(value))
        return exact_text(json_number_value(value));
    append_text(result.text, sizeof result.text, "%s",
                json_is_string(value) ? json_string_value(value) : "unknown");
    return result;
}

static bool check_settings(const run *fit, nn_arrays *arrays)
{
    json_t *saved = metadata_json(arrays, SETTINGS_KEY);
    json_t *now = saved ? describe_settings(fit) : NULL;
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
    json_decref(saved);
    json_decref(now);
    return !nn_failed(arrays->to.nn);
}

static bool restore_history(run *fit, nn_arrays *arrays)
{
    const nn_array *history = nn_arrays_get(arrays, HISTORY);
    const run_position *at = &fit->position;
    nn_model *model = fit->model;
    if (!history)
        return false;
    if (history->dtype != NN_F64 ||
        !shapes_equal(history->shape, NN_SHAPE(at->epoch, RECORD_NUMBERS)) || at->samples < 0 ||
        at->samples > fit->data->training_count || at->best_epoch < 0)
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

static bool resume(run *fit)
{
    nn_arrays *arrays = arrays_read(fit->to.nn, fit->options.checkpoint);
    bool good = arrays && format_check(arrays, SETTINGS_KEY, "training checkpoint") &&
                check_settings(fit, arrays) &&
                nn_checkpoint_restore(fit->checkpoint, arrays) == NN_OK &&
                restore_history(fit, arrays);
    nn_arrays_destroy(arrays);
    return good;
}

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
    nn_group_agree(group, "validation samples", &fit->data->validation_count, sizeof(int64_t));
    nn_group_agree(group, "where they resume: all must read the same checkpoint", &fit->position,
                   sizeof fit->position);
    return nn_group_join(group, fit->model->network, fit->optimizer) == NN_OK;
}

static bool writes_files(const run *fit)
{
    return fit->checkpoint && nn_group_rank(fit->options.group) == 0;
}

bool checkpoint_prepare(run *fit)
{
    const char *path = fit->options.checkpoint;
    if (!path)
        return !fit->options.resume || BAD_ARGUMENT(&fit->to, "resuming needs a checkpoint file");
    nn_checkpoint *parts = fit->checkpoint = nn_checkpoint_create(fit->to.nn);
    nn_checkpoint_add_layer(parts, "model", fit->model->network);
    nn_checkpoint_add_optimizer(parts, "optimizer", fit->optimizer);
    if (fit->best)
        nn_checkpoint_add_layer(parts, "best", fit->best);
    nn_checkpoint_add_data(parts, "position", &fit->position, NN_I64,
                           NN_SHAPE(sizeof fit->position / sizeof(int64_t)));
    nn_checkpoint_add_data(parts, "losses", &fit->losses, NN_F64,
                           NN_SHAPE(sizeof fit->losses / sizeof(double)));
    if (!check_safetensors_path(fit->to.nn, path) ||
        (writes_files(fit) && nn_check_writable(fit->to.nn, path) != NN_OK))
        return false;
    // A run that was killed before its first checkpoint starts again.
    return !fit->options.resume || (access(path, F_OK) != 0 && errno == ENOENT) || resume(fit);
}

bool checkpoint_write(run *fit)
{
    nn_arrays *arrays =
        writes_files(fit) ? arrays_create(fit->to.nn, fit->options.checkpoint) : NULL;
    if (arrays) {
        model_describe(fit->model, arrays);
        metadata_set_json(arrays, SETTINGS_KEY, describe_settings(fit));
        nn_checkpoint_store(fit->checkpoint, arrays);
        nn_arrays_add_data(arrays, HISTORY, fit->model->history, NN_F64,
                           NN_SHAPE(fit->position.epoch, RECORD_NUMBERS));
        nn_arrays_write(arrays, fit->options.checkpoint);
        nn_arrays_destroy(arrays);
    }
    return !nn_failed(fit->to.nn);
}
