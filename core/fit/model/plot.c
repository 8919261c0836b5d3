// The curves of a training run as SVG.
#include "fit/model/model.h"

#include <nngrad/io/fit.h>

#include <inttypes.h>
#include <math.h>
#include <string.h>

enum { PANEL_WIDTH = 440, HEIGHT = 330, LEFT = 70, RIGHT = 20, TOP = 64, BOTTOM = 46, TICKS = 5 };
enum { MARKED_POINTS = 30 };

typedef struct curve {
    const char *name;
    const char *colour;
    size_t offset; // in an epoch_record
} curve;

typedef struct axis {
    double low;
    double high;
    double step;
    double start; // in pixels
    double end;
} axis;

static double value_at(const nn_model *model, const curve *line, int64_t epoch)
{
    double value;
    memcpy(&value, (const char *)&model->history[epoch] + line->offset, sizeof value);
    return value;
}

// 1, 2 or 5 times a power of ten.
static double round_step(double range)
{
    double power = pow(10, floor(log10(range / TICKS)));
    double multiple = range / TICKS / power;
    return power * (multiple > 5 ? 10 : multiple > 2 ? 5 : multiple > 1 ? 2 : 1);
}

static axis value_axis(const nn_model *model, const curve *lines, int count)
{
    double low = INFINITY;
    double high = -INFINITY;
    for (int i = 0; i < count; i++) {
        for (int64_t epoch = 0; epoch < model->epochs_done; epoch++) {
            low = fmin(low, value_at(model, &lines[i], epoch));
            high = fmax(high, value_at(model, &lines[i], epoch));
        }
    }
    double step = round_step(fmax(high - low, fmax(fabs(high) / 100, 1e-30)));
    low = floor(low / step) * step;
    return (axis){low, fmax(ceil(high / step) * step, low + step), step, HEIGHT - BOTTOM, TOP};
}

static double pixel(const axis *scale, double value)
{
    return scale->start +
           (value - scale->low) / (scale->high - scale->low) * (scale->end - scale->start);
}

// XML has no way to hold control characters, U+FFFE or U+FFFF.
static void write_escaped(output *file, span text)
{
    const char *end = text.text + text.length;
    for (const char *at = text.text; at < end;) {
        uint32_t code;
        int length = utf8_decode(at, end, &code);
        if (!length || code < ' ' || code == 0xFFFE || code == 0xFFFF)
            output_print(file, "?");
        else if (code < 0x80 && strchr("<>&\"'", (int)code))
            output_print(file, "&#%" PRIu32 ";", code);
        else
            output_write(file, at, (size_t)length);
        at += length ? length : 1;
    }
}

static void draw_axes(output *file, const axis *across, const axis *up)
{
    for (int i = 0; i <= 2 * TICKS && up->low + (i - 0.5) * up->step < up->high; i++) {
        double y = pixel(up, up->low + i * up->step);
        output_print(file,
                     "<path d=\"M%g %.1fH%g\" stroke=\"#ddd\"/>"
                     "<text x=\"%g\" y=\"%.1f\" text-anchor=\"end\">%g</text>\n",
                     across->start, y, across->end, across->start - 6, y + 4,
                     up->low + i * up->step);
    }
    for (int i = 1; i * across->step <= across->high; i++)
        output_print(file, "<text x=\"%.1f\" y=\"%d\" text-anchor=\"middle\">%g</text>\n",
                     pixel(across, i * across->step), HEIGHT - BOTTOM + 18, i * across->step);
    output_print(file, "<text x=\"%g\" y=\"%d\" text-anchor=\"middle\">epoch</text>\n",
                 (across->start + across->end) / 2, HEIGHT - 8);
}

static void draw_panel(output *file, const nn_model *model, int left, const curve *lines, int count)
{
    double epochs = (double)model->epochs_done;
    axis across = {0.5, epochs + 0.5, fmax(1, round_step(epochs)), left + LEFT,
                   left + PANEL_WIDTH - RIGHT};
    axis up = value_axis(model, lines, count);
    draw_axes(file, &across, &up);
    for (int i = 0; i < count; i++) {
        output_print(file, "<g fill=\"%s\"><text x=\"%d\" y=\"%d\">%s</text>\n", lines[i].colour,
                     left + LEFT + 120 * i, TOP - 12, lines[i].name);
        output_print(file, "<polyline fill=\"none\" stroke=\"%s\" stroke-width=\"2\" points=\"",
                     lines[i].colour);
        for (int64_t epoch = 0; epoch < model->epochs_done; epoch++)
            output_print(file, "%s%.1f,%.1f", epoch ? " " : "", pixel(&across, (double)epoch + 1),
                         pixel(&up, value_at(model, &lines[i], epoch)));
        output_print(file, "\"/>\n");
        for (int64_t epoch = 0; epochs <= MARKED_POINTS && epoch < model->epochs_done; epoch++)
            output_print(file, "<circle cx=\"%.1f\" cy=\"%.1f\" r=\"3\"/>\n",
                         pixel(&across, (double)epoch + 1),
                         pixel(&up, value_at(model, &lines[i], epoch)));
        output_print(file, "</g>\n");
    }
}

static void draw(output *file, const nn_model *model)
{
    const curve lines[] = {
        {"training loss", "#0072b2", offsetof(epoch_record, training_loss)},
        {"validation loss", "#d55e00", offsetof(epoch_record, validation_loss)},
        {is_language_model(model)  ? "validation perplexity"
         : model_classifies(model) ? "validation accuracy"
                                   : "validation RMSE",
         "#d55e00", offsetof(epoch_record, score)},
    };
    output_print(file,
                 "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%d\" height=\"%d\" "
                 "viewBox=\"0 0 %d %d\" font-family=\"sans-serif\" font-size=\"13\">\n"
                 "<rect width=\"100%%\" height=\"100%%\" fill=\"white\"/>\n"
                 "<text x=\"%d\" y=\"24\" font-size=\"16\" text-anchor=\"middle\">Predicting ",
                 2 * PANEL_WIDTH, HEIGHT, 2 * PANEL_WIDTH, HEIGHT, PANEL_WIDTH);
    span name = span_of(nn_model_target_name(model));
    write_escaped(file, (span){name.text, (size_t)span_shown(name)});
    output_print(file, "</text>\n");
    draw_panel(file, model, 0, lines, 2);
    draw_panel(file, model, PANEL_WIDTH, lines + 2, 1);
    output_print(file, "</svg>\n");
}

nn_status nn_model_plot(nn_model *model, const char *path)
{
    if (STATUS_OF(model) != NN_OK)
        return STATUS_OF(model);
    if (!model->epochs_done)
        report(&model->to, NN_ERROR_STATE, "has no finished epoch to plot");
    output file;
    if (output_open(model->to.nn, path, &file))
        draw(&file, model);
    return output_close(&file);
}
