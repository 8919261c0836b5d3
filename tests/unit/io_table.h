// What the tests of tables share.
#ifndef UNIT_IO_TABLE_H
#define UNIT_IO_TABLE_H

#include "io_helpers.h"

// Such as "a|b/1|'x'/", with the text in quotes.
static inline const char *dump(const nn_table *table)
{
    const char *text = "";
    for (int64_t row = -1; row < nn_table_row_count(table); row++) {
        for (int32_t i = 0; i < nn_table_column_count(table); i++) {
            const char *cell = row < 0 ? nn_table_column_name(table, i)
                               : nn_table_is_text(table, i)
                                   ? formatted("'%s'", nn_table_text(table, row, i))
                                   : formatted("%.15g", nn_table_number(table, row, i));
            text =
                formatted("%s%s%s", text, cell, i + 1 < nn_table_column_count(table) ? "|" : "/");
        }
    }
    return text;
}

static inline nn_dataset_options dataset_options(const char *target)
{
    nn_dataset_options options;
    nn_dataset_options_init(&options, sizeof options);
    options.target = target;
    return options;
}

static inline nn_model *train(nn_dataset *data, const char *layers, int64_t epochs)
{
    nn_fit_options options;
    nn_fit_options_init(&options, sizeof options);
    options.epochs = epochs;
    options.rate = 0.05;
    nn_model *model = nn_model_create(data, layers);
    nn_fit(model, data, &options);
    return model;
}

// "" on failure.
static inline const char *predictions_for(nn_model *model, nn_dataset *data)
{
    const char *path = temporary_path("predictions.csv");
    return nn_model_write_predictions(model, data, path, false) ? "" : read_file(path, NULL);
}

#endif
