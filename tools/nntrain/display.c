// What nntrain shows as it trains: a progress bar on a terminal, and a line for each epoch.
#include "nntrain/display.h"
#include "common/format.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>

enum { BAR_CELLS = 20, LINES_ON_TERMINAL = 25 };
static const double BAR_INTERVAL = 0.1;

static double seconds_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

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

static void draw_bar(display *shown, const nn_progress *progress)
{
    double epochs_left = (double)(progress->epochs - progress->epoch);
    double samples_left =
        (epochs_left + 1) * (double)progress->samples - (double)progress->samples_done;
    int64_t left = (int64_t)fmin(samples_left / progress->samples_per_second +
                                     (epochs_left + 1) * shown->validation_seconds,
                                 1e9);
    int filled = (int)(BAR_CELLS * progress->samples_done / progress->samples);
    char line[160];
    snprintf(line, sizeof line,
             "epoch %" PRId64 "/%" PRId64 " [%.*s%*s] loss %.4f  %.0f samples/s  %" PRId64
             ":%02" PRId64 " left",
             progress->epoch, progress->epochs, filled, "====================", BAR_CELLS - filled,
             "", progress->loss, progress->samples_per_second, left / 60, left % 60);
    // A line that wrapped could not be drawn over.
    struct winsize window;
    bool known = ioctl(STDERR_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_col > 1;
    fprintf(stderr, "\r%.*s\033[K", known ? window.ws_col - 1 : (int)sizeof line, line);
    shown->bar_shown = true;
    shown->bar_time = seconds_now();
}

static void print_member(const char *name, double value)
{
    printf(", \"%s\": ", name);
    print_json_number(value);
}

static void print_classes_json(const nn_model *model, const nn_scores *scores)
{
    printf(", \"classes\": [");
    for (int32_t i = 0; i < nn_model_output_count(model); i++) {
        printf("%s{\"name\": ", i ? ", " : "");
        print_json_text(nn_model_output_name(model, i));
        printf(", \"samples\": %" PRId64 ", \"predicted\": %" PRId64 ", \"correct\": %" PRId64 "}",
               scores->actual[i], scores->predicted[i], scores->correct[i]);
    }
    printf("]");
}

static void print_results_json(const nn_model *model, const nn_scores *results)
{
    printf(", \"test_samples\": %" PRId64, results->count);
    print_member("test_loss", results->loss);
    if (results->actual) {
        print_member("test_accuracy", results->accuracy);
    } else {
        print_member("test_rmse", results->rmse);
        print_member("test_r2", results->r2);
    }
    print_member("test_baseline", results->baseline);
    printf(", \"beats_guessing\": %s", results->beats_guessing ? "true" : "false");
    if (results->actual)
        print_classes_json(model, results);
}

static void print_epoch_json(const display *shown, const nn_progress *progress)
{
    const nn_scores *scores = progress->scores;
    printf("{\"epoch\": %" PRId64, progress->epoch);
    print_member("loss", progress->loss);
    print_member("accuracy", scores->accuracy);
    print_member("seconds", progress->seconds);
    print_member("validation_loss", scores->loss);
    if (!scores->actual) {
        print_member("rmse", scores->rmse);
        print_member("r2", scores->r2);
    }
    print_member("baseline", scores->baseline);
    if (progress->best_epoch)
        printf(", \"best_epoch\": %" PRId64, progress->best_epoch);
    if (progress->results)
        print_results_json(shown->model, progress->results);
    printf("}\n");
}

static void print_epoch_text(const nn_progress *progress)
{
    const nn_scores *scores = progress->scores;
    printf("epoch %" PRId64 "/%" PRId64 "  loss %.4f  validation loss %.4f  ", progress->epoch,
           progress->epochs, progress->loss, scores->loss);
    if (scores->actual)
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
        print_epoch_text(progress);
    fflush(stdout);
}
