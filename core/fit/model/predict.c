// Predictions, as numbers and as CSV.
#include "fit/model/feed.h"
#include "formats/table/dates.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

typedef struct predictor {
    nn_model *model;
    const nn_dataset *data;
    int32_t width;
    double *answers; // the next sample's
    // Only for CSV.
    output file;
    bool probabilities;
} predictor;

static void decode(const predictor *predict, int64_t row, const float *outputs)
{
    const feature *targets = predict->model->form.outputs.items;
    bool classifies = model_classifies(predict->model);
    double total = classifies ? log_sum_exp(outputs, predict->width) : 0;
    for (int32_t i = 0; i < predict->width; i++) {
        double answer = classifies ? exp(outputs[i] - total)
                                   : outputs[i] * targets[i].deviation + targets[i].mean;
        predict->answers[i] = predict->data->dropped[row] ? NAN : answer;
        if (!predict->data->dropped[row] && !isfinite(answer))
            report(&predict->data->to, NN_ERROR_FORMAT,
                   "%s %" PRId64 ": the model's output is not finite; are the inputs far outside "
                   "those of training?",
                   predict->data->table ? "line" : "the sample at index",
                   predict->data->table ? nn_table_line(predict->data->table, row) : row);
    }
}

static void predict_range(predictor *predict, int64_t first, int64_t count, output_function take)
{
    row_walk rows = walk_in_order(predict->data, USES_ALL);
    rows.position = (uint64_t)first;
    run_forward(predict->model, rows, count, false, take, predict);
}

static void keep_answers(void *user, const batch *next, const float *outputs)
{
    predictor *predict = user;
    for (int64_t i = 0; i < next->count; i++, predict->answers += predict->width)
        decode(predict, next->rows[i], outputs + i * predict->width);
}

nn_status nn_model_predict(nn_model *model, nn_dataset *data, int64_t first, int64_t count,
                           double *outputs)
{
    if (!model_can_use(model, data))
        return STATUS_OF(model);
    predictor predict = {model, data, recipe_output_count(&model->form), .answers = outputs};
    if (first < 0 || count < 0 || count > data->count - first || (count && !outputs))
        report(&model->to, NN_ERROR_ARGUMENT,
               "%" PRId64 " samples from %" PRId64 " are not among the %" PRId64
               ", or `outputs` is NULL",
               count, first, data->count);
    else
        predict_range(&predict, first, count, keep_answers);
    return STATUS_OF(model);
}

// ---- CSV ----------------------------------------------------------------------------------------

// A spreadsheet would run text that starts like a formula; an apostrophe keeps it text.
static void write_text(output *file, const char *prefix, const char *text)
{
    number parsed;
    bool formula = !*prefix && *text && strchr("=+-@\t\r", *text) && text[1] &&
                   !parse_number(span_of(text), '.', &parsed);
    bool quoted = text[strcspn(text, ",;\t\"\r\n")] != '\0';
    output_print(file, "%s%s%s", quoted ? "\"" : "", formula ? "'" : "", prefix);
    for (const char *quote; (quote = strchr(text, '"')); text = quote + 1)
        output_print(file, "%.*s\"\"", (int)(quote - text), text);
    output_print(file, "%s%s", text, quoted ? "\"" : "");
}

static void write_header(predictor *predict)
{
    output *file = &predict->file;
    const features *targets = &predict->model->form.outputs;
    for (int32_t i = 0; i < targets->count; i++) {
        output_print(file, "%s", i ? "," : "");
        write_text(file, "", targets->items[i].name);
    }
    for (int32_t i = 0; predict->probabilities && i < predict->width; i++) {
        output_print(file, ",");
        write_text(file, "p_", nn_model_output_name(predict->model, i));
    }
    if (predict->data->id_column >= 0) {
        output_print(file, ",");
        write_text(file, "", nn_table_column_name(predict->data->table, predict->data->id_column));
    }
    output_print(file, "%s\n", predict->data->paths.count ? ",file" : "");
}

static void write_id(output *file, const nn_dataset *data, int64_t row)
{
    const char *text = data->paths.count ? names_at(&data->paths, (int32_t)row)
                                         : nn_table_text(data->table, row, data->id_column);
    double value = nn_table_number(data->table, row, data->id_column);
    output_print(file, ",");
    if (text)
        write_text(file, "", text);
    else if (!isnan(value))
        output_print(file, "%s", exact_text(value).text);
}

// The network's result has about seven digits, on the scale of the target's deviation.
static int digits_for(const feature *target)
{
    return (int)fmin(7 + fmax(0, ceil(log10(fabs(target->mean) / target->deviation))), 17);
}

// A date has a time of day only if those of training differed.
static void write_number(output *file, const feature *target, double answer)
{
    if (target->kind == COLUMN_NUMBERS) {
        output_print(file, "%.*g", digits_for(target), answer);
        return;
    }
    bool has_time =
        target->kind == COLUMN_TIMES || (target->cycle_count && target->periods[0] == DAY_SECONDS);
    double unit = has_time ? 1 : DAY_SECONDS;
    double within_years = fmin(fmax(answer, -6e10), 2.5e11); // from 69 to 9892
    time_t seconds = (time_t)(unit * round(within_years / unit));
    struct tm at = {0};
    gmtime_r(&seconds, &at);
    if (target->kind == COLUMN_DATES)
        output_print(file, "%04d-%02d-%02d%s", at.tm_year + 1900, at.tm_mon + 1, at.tm_mday,
                     has_time ? " " : "");
    if (has_time)
        output_print(file, "%02d:%02d:%02d", at.tm_hour, at.tm_min, at.tm_sec);
}

static void write_row(predictor *predict, int64_t row, const float *outputs)
{
    output *file = &predict->file;
    const nn_model *model = predict->model;
    bool dropped = predict->data->dropped[row];
    bool classifies = model_classifies(model);
    decode(predict, row, outputs);
    if (dropped) // an empty line would be no row at all
        output_print(file, "\"\"");
    else if (classifies)
        write_text(file, "", nn_model_output_name(model, largest_at(outputs, predict->width)));
    for (int32_t i = 0; (predict->probabilities || !classifies) && i < predict->width; i++) {
        output_print(file, "%s", i || classifies ? "," : "");
        if (!dropped && classifies)
            output_print(file, "%.7g", predict->answers[i]);
        else if (!dropped)
            write_number(file, &model->form.outputs.items[i], predict->answers[i]);
    }
    if (predict->data->id_column >= 0 || predict->data->paths.count)
        write_id(file, predict->data, row);
    output_print(file, "\n");
}

// The header waits for the first batch, so that data which does not fit prints nothing.
static void write_rows(void *user, const batch *next, const float *outputs)
{
    predictor *predict = user;
    if (next->rows[0] == 0)
        write_header(predict);
    for (int64_t i = 0; i < next->count; i++)
        write_row(predict, next->rows[i], outputs + i * predict->width);
}

nn_status nn_model_write_predictions(nn_model *model, nn_dataset *data, const char *path,
                                     bool probabilities)
{
    if (!model_can_use(model, data))
        return STATUS_OF(model);
    nn_context *nn = model->to.nn;
    if (probabilities && !model_classifies(model))
        report(&model->to, NN_ERROR_ARGUMENT, "predicts numbers, so it has no class probabilities");
    predictor predict = {model, data, recipe_output_count(&model->form),
                         .probabilities = probabilities};
    predict.answers = allocate(&model->to, (size_t)predict.width, sizeof *predict.answers);
    if (path ? output_open(nn, path, &predict.file) : output_open_standard(nn, &predict.file))
        predict_range(&predict, 0, data->count, write_rows);
    free(predict.answers);
    return output_close(&predict.file);
}
