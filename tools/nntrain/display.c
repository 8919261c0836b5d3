// What nntrain shows as it trains: a progress bar on a terminal, and a line for each epoch.
#include "nntrain/display.h"
#include "common/format.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

enum { BAR_CELLS = 20, LINES_ON_TERMINAL = 25 };
static const double BAR_INTERVAL = 0.1;

display display_begin(const nn_model *model, bool json)
{
    return (display){model, json, .terminal = isatty(STDERR_FILENO)};
}

void display_clear(display *shown)
{
    if (shown->bar_shown)
        fputs("\r\033[K", stderr);
    shown->bar_shown = false;
}

// As opposed to classes or numbers.
static bool predicts_tokens(const display *shown)
{
    return nn_model_task(shown->model) == NN_TASK_DETECT;
}

static void draw_bar(display *shown, const nn_progress *progress)
{
    double epochs_left = (double)(progress->epochs - progress->epoch);
    double samples_left =
        (epochs_left + 1) * (double)progress->samples - (double)progress->samples_done;
    int64_t left = (int64_t)fmin(samples_left / progress->samples_per_second +
                                     (epochs_left + 1) * shown->validation_seconds,
                                 1e9);
    int filled = (int)(BAR_CELLS * progress->samples_done / progress->samples);
    bool has_tokens = progress->tokens_per_second > 0;
    char line[160];
    snprintf(line, sizeof line,
             "epoch %" PRId64 "/%" PRId64 " [%.*s%*s] loss %.4f  %.0f %s/s  %" PRId64 ":%02" PRId64
             " left",
             progress->epoch, progress->epochs, filled, "====================", BAR_CELLS - filled,
             "", progress->loss,
             has_tokens ? progress->tokens_per_second : progress->samples_per_second,
             has_tokens ? "tokens" : "samples", left / 60, left % 60);
    // A line that wrapped could not be drawn over.
    struct winsize window;
    bool known = ioctl(STDERR_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_col > 1;
    fprintf(stderr, "\r%.*s\033[K", known ? window.ws_col - 1 : (int)sizeof line, line);
    shown->bar_shown = true;
    shown->bar_time = seconds_now();
}

static json_t *describe_classes(const nn_model *model, const nn_scores *scores)
{
    json_t *classes = json_array();
    for (int32_t i = 0; i < nn_model_output_count(model); i++) {
        json_t *one = json_pack("{s:o}", "name", json_of_text(nn_model_output_name(model, i)));
        set_number(one, "samples", (double)scores->actual[i]);
        set_number(one, "predicted", (double)scores->predicted[i]);
        set_number(one, "correct", (double)scores->correct[i]);
        json_array_append_new(classes, one);
    }
    return classes;
}

static void add_results(json_t *line, const nn_model *model, const nn_scores *results)
{
    set_number(line, "test_samples", (double)results->count);
    set_number(line, "test_loss", results->loss);
    if (results->actual) {
        set_number(line, "test_accuracy", results->accuracy);
    } else if (nn_model_task(model) == NN_TASK_REGRESSION) {
        set_number(line, "test_rmse", results->rmse);
        set_number(line, "test_r2", results->r2);
    }
    set_number(line, "test_baseline", results->baseline);
    if (nn_model_task(model) != NN_TASK_DETECT)
        json_object_set_new(line, "beats_guessing", json_boolean(results->beats_guessing));
    json_object_set_new(line, "held_out", json_boolean(results->held_out));
    if (results->actual)
        json_object_set_new(line, "classes", describe_classes(model, results));
}

static void print_epoch_json(const display *shown, const nn_progress *progress)
{
    const nn_scores *scores = progress->scores;
    json_t *line = json_object();
    set_number(line, "epoch", (double)progress->epoch);
    set_number(line, "loss", progress->loss);
    set_number(line, "accuracy", scores->accuracy);
    set_number(line, "seconds", progress->seconds);
    set_number(line, "validation_loss", scores->loss);
    if (predicts_tokens(shown)) {
        set_number(line, "tokens_per_second", progress->tokens_per_second);
    } else if (!scores->actual) {
        set_number(line, "rmse", scores->rmse);
        set_number(line, "r2", scores->r2);
    }
    set_number(line, "baseline", scores->baseline);
    if (progress->best_epoch)
        set_number(line, "best_epoch", (double)progress->best_epoch);
    if (progress->results)
        add_results(line, shown->model, progress->results);
    print_json_line(line, 0);
}

static void print_epoch_text(const display *shown, const nn_progress *progress)
{
    const nn_scores *scores = progress->scores;
    printf("epoch %" PRId64 "/%" PRId64 "  loss %.4f  validation loss %.4f  ", progress->epoch,
           progress->epochs, progress->loss, scores->loss);
    if (predicts_tokens(shown))
        printf("%.0f tokens/s", progress->tokens_per_second);
    else if (scores->actual)
        printf("accuracy %.2f%%", 100 * scores->accuracy);
    else
        printf("RMSE %.6g", scores->rmse);
    printf("  %.1f s\n", progress->seconds);
    if (progress->last && progress->best_epoch)
        printf("%skeeping epoch %" PRId64 ", which had the lowest validation loss\n",
               progress->epoch < progress->epochs ? "stopped early; " : "", progress->best_epoch);
}

void display_progress(display *shown, const nn_progress *progress)
{
    if (!progress->scores) {
        shown->training_seconds = progress->seconds;
        if (shown->terminal && seconds_now() - shown->bar_time > BAR_INTERVAL)
            draw_bar(shown, progress);
        return;
    }
    shown->validation_seconds = progress->seconds - shown->training_seconds;
    // Hundreds of instant epochs would scroll everything else off the screen.
    int64_t every = (progress->epochs + LINES_ON_TERMINAL - 1) / LINES_ON_TERMINAL;
    if (!shown->json && shown->terminal && progress->seconds < 1 && progress->epoch % every &&
        !progress->last)
        return;
    display_clear(shown);
    if (shown->json)
        print_epoch_json(shown, progress);
    else
        print_epoch_text(shown, progress);
    fflush(stdout);
}
