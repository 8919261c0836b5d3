// Resuming a checkpoint of format 1. It holds no split, so that is worked out as its run did it:
// the samples were shuffled whatever their class, and the first ones trained.
#include "fit/model/run.h"

#include <nngrad/data.h>

#include <math.h>
#include <stdlib.h>

// Returns the checksum that such a run would have stored.
static uint32_t split_at_random(run *fit, int64_t training_count, int64_t *rows)
{
    nn_dataset *data = fit->data;
    int64_t count = 0;
    for (int64_t row = 0; row < data->part_counts[TRAINING_PART]; row++)
        if (!data->dropped[row])
            rows[count++] = row;
    if (data->held_out)
        nn_shuffle_rows(rows, count, ~data->seed);
    uint32_t checksum = checksum_of_recipe(&fit->model->form);
    for (int64_t i = 0; i < count; i++) {
        data->uses[rows[i]] = i < training_count ? USE_TRAINING : USE_VALIDATION;
        if (i < training_count)
            checksum = sum_targets(checksum, data, rows[i]);
    }
    return checksum;
}

// Its validation samples chose the best epoch, and go on doing so. They are all that it held out.
static void make_validation_spare(nn_dataset *data)
{
    for (int64_t row = 0; row < data->count; row++)
        if (data->uses[row] == USE_VALIDATION)
            data->uses[row] |= USE_SPARE;
}

// What its run chose if it was given none.
static json_int_t first_default_epochs(json_int_t samples, json_int_t per_update)
{
    json_int_t updates = samples / per_update + (samples < per_update || samples % per_update > 1);
    return (json_int_t)fmin(fmax(ceil(4000 / (double)updates), 5), 500);
}

bool migrate_first_format(run *fit)
{
    json_t *settings = fit->saved_settings;
    json_int_t count = 0;
    json_int_t checksum = 0;
    int batch = 0;
    int accumulate = 0;
    int patience = 0;
    if (json_unpack(settings, "{s:I, s:I, s:i, s:i, s:i}", COUNT_SETTING, &count, CHECKSUM_SETTING,
                    &checksum, "batch", &batch, "accumulate", &accumulate, "patience", &patience) ||
        count < 1 || batch < 1 || accumulate < 1)
        return BAD_FILE(&fit->saved->to, "its settings are damaged");
    int64_t *rows = allocate(&fit->to, (size_t)fit->data->count, sizeof *rows);
    bool same_data = rows && split_at_random(fit, count, rows) == checksum;
    free(rows);
    if (patience && !count_rows(fit->data, USE_TEST))
        make_validation_spare(fit->data);
    json_int_t epochs = first_default_epochs(count, (json_int_t)batch * accumulate);
    json_int_t trained = nn_layer_parameter_count(fit->model->network, true);
    json_t *added =
        json_pack("{s:I, s:f, s:I, s:I}", EPOCHS_SETTING, epochs, HEAD_RATE_SETTING, 0.0,
                  TRAINED_SETTING, trained, CHECKSUM_SETTING, (json_int_t)fit->data_checksum);
    return json_object_update_new(settings, added) == 0 && same_data;
}
