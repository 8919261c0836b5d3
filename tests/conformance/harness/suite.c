// The list of cases, and running one of them under cmocka, which survives failures and crashes.
#include "harness/suite.h"

#include "harness/plugin.h"
#include "proxy/proxy.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

typedef struct deferred {
    void (*action)(void *);
    void *argument;
} deferred;

static test_case *cases;
static int case_count;

static suite_options settings;
static nn_context *contexts[CONTEXT_KINDS];
static nn_scope scopes[CONTEXT_KINDS];

// Of the running case.
static bool used[CONTEXT_KINDS];
static deferred *pending;
static size_t pending_count;
static size_t pending_room;
static uint64_t random_state;
static verdict outcome;
static bool decided;
static char reason[16384];
static char notes[12288];
static context_kind dtype_source;

static void *or_exit(void *block)
{
    if (!block) {
        fputs("nnconform: out of memory\n", stderr);
        exit(1);
    }
    return block;
}

// ---- The list -----------------------------------------------------------------------------------

void add_case(test_case self, const char *name_format, ...)
{
    enum { BATCH = 1024 };
    char name[512];
    va_list arguments;
    va_start(arguments, name_format);
    vsnprintf(name, sizeof name, name_format, arguments);
    va_end(arguments);
    self.name = or_exit(strdup(name));
    if (case_count % BATCH == 0)
        cases = or_exit(realloc(cases, (size_t)(case_count + BATCH) * sizeof *cases));
    cases[case_count++] = self;
}

static void run_plain(const test_case *self)
{
    ((const plain_case *)self->data)->run();
}

void add_plain_cases(const char *family, const plain_case *list, int count)
{
    for (const plain_case *row = list; row < list + count; row++)
        add_case((test_case){run_plain, row->size, row->essential, .data = row}, "%s/%s", family,
                 row->name);
}

const test_case *all_cases(int *count)
{
    *count = case_count;
    return cases;
}

// ---- Verdicts -----------------------------------------------------------------------------------

static _Noreturn void leave_case(verdict result)
{
    outcome = result;
    decided = true;
    if (result == SKIPPED)
        skip();
    fail();
    abort(); // cmocka has jumped away
}

void fail_case(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(reason, sizeof reason, format, arguments);
    va_end(arguments);
    leave_case(FAILED);
}

void skip_case(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(reason, sizeof reason, format, arguments);
    va_end(arguments);
    leave_case(SKIPPED);
}

void expect(bool condition, const char *format, ...)
{
    if (condition)
        return;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(reason, sizeof reason, format, arguments);
    va_end(arguments);
    leave_case(FAILED);
}

void note(const char *format, ...)
{
    size_t length = strlen(notes);
    length += (size_t)snprintf(notes + length, sizeof notes - length, "\n    ");
    va_list arguments;
    va_start(arguments, format);
    if (length < sizeof notes)
        vsnprintf(notes + length, sizeof notes - length, format, arguments);
    va_end(arguments);
}

void expect_no_error(nn_context *nn)
{
    if (nn_failed(nn))
        fail_case("error %d: %s", nn_error_code(nn), nn_error_message(nn));
}

void expect_error(nn_context *nn, nn_status code, const char *words)
{
    const char *message = nn_error_message(nn);
    expect(nn_error_code(nn) == code, "expected error %d, got %d: \"%s\"", code, nn_error_code(nn),
           message);
    while (*words) {
        size_t length = strcspn(words, "|");
        expect(memmem(message, strlen(message), words, length), "\"%s\" does not mention \"%.*s\"",
               message, (int)length, words);
        words += length + (words[length] == '|');
    }
    nn_clear_error(nn);
}

const char *verdict_reason(void)
{
    strncat(reason, notes, sizeof reason - strlen(reason) - 1);
    notes[0] = '\0';
    return reason;
}

// ---- Contexts -----------------------------------------------------------------------------------

static nn_context *open_context(context_kind kind)
{
    nn_context_options options;
    nn_context_options_init(&options, sizeof options);
    options.backend = settings.backend;
    options.fast_kernels = options.fast_functions = kind != PRIMITIVES;
    options.fuse = kind != UNFUSED;
    options.separate_buffers = kind == UNFUSED || kind == GUARDED || settings.separate_buffers;
    if (kind >= AUDITED)
        options.backend = proxy_backend((proxy_settings){tested_plugin(), tested_device_index(),
                                                         kind == GUARDED, kind == LIMITED});
    return nn_context_create(&options);
}

static void destroy_context(void *nn)
{
    nn_context_destroy(nn);
}

nn_context *own_context(context_kind kind)
{
    nn_context *nn = open_context(kind);
    defer(destroy_context, nn);
    return nn;
}

nn_context *context(context_kind kind)
{
    if (!contexts[kind])
        contexts[kind] = open_context(kind);
    if (!used[kind])
        scopes[kind] = nn_scope_begin(contexts[kind]);
    used[kind] = true;
    return contexts[kind];
}

void leave_scope(context_kind kind)
{
    if (scopes[kind].context)
        nn_scope_end(scopes[kind]);
    scopes[kind].context = NULL;
}

// A context that a failure may have left unsound is replaced, so that no failure causes another.
static void end_scope(context_kind kind)
{
    if (!used[kind])
        return;
    leave_scope(kind);
    used[kind] = false;
    if (outcome == FAILED || nn_failed(contexts[kind])) {
        nn_context_destroy(contexts[kind]);
        contexts[kind] = NULL;
    }
}

bool suite_open(const suite_options *options)
{
    settings = *options;
    cmocka_set_message_output(CM_OUTPUT_TAP); // all of it on stdout, which main can silence
    contexts[USUAL] = open_context(USUAL);
    snprintf(reason, sizeof reason, "%s", nn_error_message(contexts[USUAL]));
    if (nn_failed(contexts[USUAL]))
        return false;
    snprintf(reason, sizeof reason, "cannot find the plugin's file");
    return find_tested_plugin(nn_context_device_id(contexts[USUAL]));
}

void suite_close(void)
{
    for (int kind = 0; kind < CONTEXT_KINDS; kind++)
        if (contexts[kind])
            nn_context_destroy(contexts[kind]);
}

void go_by_dtypes_of(context_kind kind)
{
    dtype_source = kind;
}

void require_dtype(nn_dtype dtype)
{
    expect_no_error(context(dtype_source));
    if (!nn_supports_dtype(context(dtype_source), dtype))
        skip_case("the device has no %s", nn_dtype_name(dtype));
}

bool is_lowered(const nn_context *nn, nn_opcode opcode, nn_dtype dtype)
{
    context(AUDITED);
    return nn == contexts[PRIMITIVES] || !proxy_saw_instruction(opcode, dtype);
}

nn_dtype index_dtype(void)
{
    return nn_supports_dtype(context(dtype_source), NN_I64) ? NN_I64 : NN_I32;
}

// ---- Memory -------------------------------------------------------------------------------------

void defer(void (*action)(void *), void *argument)
{
    if (pending_count == pending_room) {
        pending_room = 2 * pending_room + 64;
        pending = or_exit(realloc(pending, pending_room * sizeof *pending));
    }
    pending[pending_count++] = (deferred){action, argument};
}

void *scratch(size_t bytes)
{
    void *block = or_exit(calloc(1, bytes + 1));
    defer(free, block);
    return block;
}

const char *formatted(const char *format, ...)
{
    char *text = NULL;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    defer(free, or_exit(length < 0 ? NULL : text));
    return text;
}

size_t deferred_mark(void)
{
    return pending_count;
}

void unwind(size_t mark)
{
    while (pending_count > mark) {
        deferred last = pending[--pending_count];
        last.action(last.argument);
    }
}

// ---- Random numbers: SplitMix64 -----------------------------------------------------------------

static uint64_t mix(uint64_t bits)
{
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9;
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB;
    return bits ^ (bits >> 31);
}

uint64_t case_seed(const char *name, uint64_t seed)
{
    for (; *name; name++)
        seed = mix(seed) + (unsigned char)*name;
    return mix(seed);
}

uint64_t random_bits(void)
{
    return mix(random_state += 0x9E3779B97F4A7C15);
}

int64_t random_below(int64_t bound)
{
    return (int64_t)(random_bits() % (uint64_t)bound);
}

double random_between(double low, double high)
{
    return low + (high - low) * (double)(random_bits() >> 11) * 0x1p-53;
}

// ---- Running ------------------------------------------------------------------------------------

static void enter_case(void **state)
{
    const test_case *self = *state;
    self->run(self);
    for (int kind = 0; kind < CONTEXT_KINDS; kind++)
        if (used[kind])
            expect_no_error(contexts[kind]);
    outcome = PASSED;
    decided = true;
}

verdict run_case(const test_case *self)
{
    random_state = case_seed(self->name, settings.seed);
    decided = false;
    notes[0] = '\0';
    dtype_source = USUAL;
    const struct CMUnitTest tests[] = {{self->name, enter_case, NULL, NULL, (void *)self}};
    cmocka_run_group_tests_name("nnconform", tests, NULL, NULL);
    if (!decided) { // what the crash left behind is not safe to touch, even to free it
        memset(contexts, 0, sizeof contexts);
        memset(scopes, 0, sizeof scopes);
        memset(used, 0, sizeof used);
        pending_count = 0;
        snprintf(reason, sizeof reason, "it crashed");
        return FAILED;
    }
    unwind(0);
    for (int kind = 0; kind < CONTEXT_KINDS; kind++)
        end_scope((context_kind)kind);
    return outcome;
}
