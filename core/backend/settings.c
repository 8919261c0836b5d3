// A device's settings, from the context's options and then from the NN_* variables.
#include "backend/settings.h"

#include "base/resources.h"
#include "base/text.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_THREADS = 4096 };

// NULL if it is unset or empty.
static const char *variable(const char *name)
{
    const char *value = secure_getenv(name);
    return value && *value ? value : NULL;
}

static bool refuse_variable(device *self, const char *name, const char *expected)
{
    error_set(self->memory->error, NN_ERROR_ARGUMENT, "%s=%s: expected %s", name, variable(name),
              expected);
    return false;
}

// Reads digits with an optional fraction, in no locale. Returns the rest, or NULL with no digit.
static const char *read_decimal(const char *text, double *number)
{
    double scale = 0; // of the last digit after the point
    const char *start = text;
    for (*number = 0;; text++) {
        if (*text == '.' && scale == 0 && text > start) {
            scale = 1;
        } else if (*text >= '0' && *text <= '9' && text - start < 30) {
            *number = *number * 10 + (*text - '0');
            scale *= 10;
        } else {
            *number /= scale > 0 ? scale : 1;
            return text > start ? text : NULL;
        }
    }
}

// Bytes in "", "B", "K", "KB", "KiB" and so on, all in powers of 1024; 0 for another unit.
static double unit_bytes(const char *unit)
{
    static const char letters[] = "kmgt";
    if (!*unit || text_matches(unit, "b"))
        return 1;
    const char *letter = strchr(letters, ascii_lower(*unit));
    bool known =
        letter && (!unit[1] || text_matches(unit + 1, "b") || text_matches(unit + 1, "ib"));
    return known ? (double)(INT64_C(1024) << 10 * (letter - letters)) : 0;
}

static bool read_memory_limit(device *self)
{
    const char *text = variable("NN_MEMORY_LIMIT");
    if (self->memory_limit || !text)
        return true;
    double number = 0;
    const char *unit = read_decimal(text, &number);
    double scale = unit ? unit_bytes(unit + strspn(unit, " ")) : 0;
    double bytes = number * scale;
    if (scale == 0 || bytes >= 0x1p63 || (scale == 1 && bytes != (double)(int64_t)bytes) ||
        (bytes > 0 && bytes < 1))
        return refuse_variable(self, "NN_MEMORY_LIMIT", "a size such as 512M or 1.5G");
    self->memory_limit = (int64_t)bytes;
    return true;
}

static bool read_threads(device *self)
{
    const char *text = variable("NN_THREADS");
    if (self->host.threads || !text)
        return true;
    long threads = text[strspn(text, "0123456789")] ? -1 : strtol(text, NULL, 10);
    if (threads < 0 || threads > MAX_THREADS)
        return refuse_variable(self, "NN_THREADS", "a number from 1 to 4096, or 0 for every core");
    self->host.threads = (int32_t)threads;
    return true;
}

static bool read_log_level(device *self)
{
    static const char *const names[] = {"none", "warning", "info", "debug"};
    const char *text = variable("NN_LOG");
    for (int32_t level = 0; level < COUNT_OF(names); level++) {
        if (text_matches(text ? text : "warning", names[level])) {
            self->log_level = (nn_log_level)level;
            return true;
        }
    }
    return refuse_variable(self, "NN_LOG", "none, warning, info or debug");
}

// An empty name keeps nothing on disk.
static bool read_cache_directory(device *self, const char *folder)
{
    const char *below = "";
    if (!folder && !(folder = secure_getenv("NN_CACHE_DIR"))) {
        folder = variable("XDG_CACHE_HOME");
        below = "/nngrad";
        if (!folder || *folder != '/') {
            folder = variable("HOME");
            below = "/.cache/nngrad";
        }
    }
    if (!folder || !*folder)
        return true;
    size_t bytes = strlen(folder) + strlen(below) + 1;
    self->host.cache_directory = self->cache_directory = heap_allocate(self->memory, bytes, 1);
    if (self->cache_directory)
        snprintf(self->cache_directory, bytes, "%s%s", folder, below);
    return self->cache_directory;
}

static bool check_option(device *self, const char *name, int64_t value, int64_t most)
{
    if (value < 0 || value > most)
        error_set(self->memory->error, NN_ERROR_ARGUMENT,
                  "context option %s is %lld, and must be from 0 to %lld", name, (long long)value,
                  (long long)most);
    return value >= 0 && value <= most;
}

bool settings_read(device *self, const nn_context_options *options)
{
    self->log = options->log;
    self->log_user = options->log_user;
    self->memory_limit = options->memory_limit;
    self->host_bytes = (int64_t)memory_with_swap();
    self->host.threads = options->threads;
    self->host.pinning = options->pinning;
    return check_option(self, "threads", options->threads, MAX_THREADS) &&
           check_option(self, "pinning", options->pinning, NN_PIN_NEVER) &&
           check_option(self, "memory_limit", options->memory_limit, INT64_MAX) &&
           read_log_level(self) && read_threads(self) && read_memory_limit(self) &&
           read_cache_directory(self, options->cache_directory);
}
