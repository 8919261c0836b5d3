// The plugin's table, called directly: memory, order, faults, and plans made by hand.
#include "families.h"
#include "harness/philox.h"
#include "harness/plugin.h"
#include "harness/suite.h"

#include <fenv.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

enum { MAX_BUFFERS = 128, MAX_INSTRUCTIONS = 16, MAX_VIEWS = 4 };

typedef struct device {
    const nn_plugin *plugin;
    nn_host host;
    nn_limits limits;
    nn_queue *queue;
    char message[512];
    bool interrupted;
    int listed;
    int buffer_count;
    nn_buffer *buffers[MAX_BUFFERS];
    nn_prepared *prepared;
} device;

// ---- A host of our own --------------------------------------------------------------------------

static nn_status host_fail(void *user, nn_status status, const char *message)
{
    device *self = user;
    snprintf(self->message, sizeof self->message, "%s", message);
    return status;
}

static void host_log(void *user, nn_log_level level, const char *message)
{
    (void)user, (void)level, (void)message;
}

static void host_add_device(void *user, const nn_device_entry *entry)
{
    size_t first_size = offsetof(nn_device_entry, dtypes); // what the first contract had
    ((device *)user)->listed += entry->size >= first_size && entry->name && *entry->name;
}

static bool host_interrupted(void *user)
{
    return ((device *)user)->interrupted;
}

static void check(device *self, nn_status status)
{
    expect(status == NN_OK, "error %d: %s", status, self->message);
}

static void close_device(void *user)
{
    device *self = user;
    if (self->prepared)
        self->plugin->discard(self->queue, self->prepared);
    while (self->buffer_count > 0)
        self->plugin->release(self->queue, self->buffers[--self->buffer_count]);
    self->plugin->close(self->queue);
}

static device *open_device(void)
{
    device *self = scratch(sizeof *self);
    self->plugin = tested_plugin();
    self->host =
        (nn_host){sizeof self->host, self, host_fail, host_log, host_add_device, host_interrupted};
    self->limits = (nn_limits){sizeof self->limits, 0xFF, 32, 32, 512, 64, false, INT64_C(1) << 60};
    check(self,
          self->plugin->open(&self->host, tested_device_index(), &self->limits, &self->queue));
    defer(close_device, self);
    return self;
}

static nn_buffer *new_buffer(device *self, const void *content, int64_t bytes)
{
    nn_buffer *buffer = NULL;
    check(self, self->plugin->allocate(self->queue, (bytes + 63) / 64 * 64, &buffer));
    self->buffers[self->buffer_count++] = buffer;
    if (content)
        check(self, self->plugin->write(self->queue, buffer, content, bytes));
    return buffer;
}

static nn_fault finish(device *self)
{
    nn_fault fault = {.size = sizeof fault};
    check(self, self->plugin->finish(self->queue, &fault));
    return fault;
}

static void expect_content(device *self, nn_buffer *buffer, const void *expected, int64_t bytes,
                           const char *what)
{
    uint8_t *got = scratch((size_t)bytes + 1);
    got[bytes] = 0xA5;
    check(self, self->plugin->read(self->queue, got, buffer, bytes));
    const uint8_t *wanted = memcpy(scratch((size_t)bytes), expected, (size_t)bytes);
    for (int64_t i = 0; i < bytes; i++)
        expect(got[i] == wanted[i], "%s: byte %" PRId64 " of %" PRId64 " is %d, expected %d", what,
               i, bytes, got[i], wanted[i]);
    expect(got[bytes] == 0xA5, "%s: a read of %" PRId64 " bytes wrote past them", what, bytes);
}

static uint8_t *random_bytes(int64_t count)
{
    uint8_t *bytes = scratch((size_t)count);
    for (int64_t i = 0; i < count; i++)
        bytes[i] = (uint8_t)random_bits();
    return bytes;
}

// ---- Tables and memory --------------------------------------------------------------------------

static void table_is_complete(void)
{
    const nn_plugin *plugin = tested_plugin();
    expect(plugin->contract > NN_PLUGIN_CONTRACT || plugin->size <= sizeof *plugin,
           "the table's size is %zu, more than its contract has", plugin->size);
    for (int32_t i = 0; i < plugin->kernel_count; i++) {
        const nn_kernel *kernel = plugin->kernels[i];
        size_t least = plugin->contract < NN_PLUGIN_CONTRACT ? offsetof(nn_kernel, wants_epilogue)
                                                             : sizeof *kernel;
        expect(kernel->size >= least && kernel->version >= 1,
               "kernel %s has size %zu and version %d", kernel->name, kernel->size,
               kernel->version);
        for (int32_t j = 0; j < i; j++)
            expect(strcmp(kernel->name, plugin->kernels[j]->name) != 0 ||
                       kernel->version != plugin->kernels[j]->version,
                   "kernel %s is registered twice", kernel->name);
    }
    device *self = open_device();
    expect(self->limits.size == sizeof self->limits, "open changed the size of the limits");
    check(self, plugin->list(&self->host));
    expect(self->listed > tested_device_index(), "list gave %d complete entries", self->listed);
    nn_queue *queue = NULL;
    nn_limits limits = self->limits;
    expect(plugin->open(&self->host, self->listed, &limits, &queue) != NN_OK && *self->message,
           "opening device %d of %d must fail with a message", self->listed, self->listed);
}

static void longer_structs_keep_their_tails(void)
{
    device *self = open_device();
    struct {
        nn_fault known;
        int64_t newer;
    } fault = {{.size = sizeof fault, .found = true}, 77};
    check(self, self->plugin->finish(self->queue, &fault.known));
    expect(!fault.known.found, "finish reports a fault on a new device");
    expect(fault.known.size == sizeof fault && fault.newer == 77,
           "finish changed the struct's size or tail");
}

static void transfers_move_only_the_first_bytes(void)
{
    static const int64_t sizes[] = {1, 3, 63, 64, 65, 4099, 1048577};
    device *self = open_device();
    for (int i = 0; i < COUNT(sizes); i++) {
        int64_t bytes = sizes[i];
        int64_t whole = bytes + 67;
        uint8_t *expected = random_bytes(whole);
        uint8_t *head = random_bytes(bytes);
        nn_buffer *written = new_buffer(self, expected, whole);
        nn_buffer *copied = new_buffer(self, expected, whole);
        nn_buffer *source = new_buffer(self, head, bytes);
        check(self, self->plugin->write(self->queue, written, head, bytes));
        check(self, self->plugin->copy(self->queue, copied, source, bytes));
        memcpy(expected, head, (size_t)bytes);
        memset(head, 0, (size_t)bytes); // it is the caller's again
        expect_content(self, source, expected, bytes, "read");
        expect_content(self, written, expected, whole, "write");
        expect_content(self, copied, expected, whole, "copy");
        expect(!self->limits.host_memory || !memcmp(source, expected, (size_t)bytes),
               "host_memory is set, but the buffer's pointer does not lead to its bytes");
    }
}

static void calls_take_effect_in_order(void)
{
    enum { BYTES = 70001, COPIES = 40 };
    device *self = open_device();
    nn_buffer *shared = new_buffer(self, NULL, BYTES);
    const uint8_t *contents = random_bytes(BYTES + COPIES);
    for (int i = 0; i < COPIES; i++) {
        check(self, self->plugin->write(self->queue, shared, contents + i, BYTES));
        check(self, self->plugin->copy(self->queue, new_buffer(self, NULL, BYTES), shared, BYTES));
    }
    self->plugin->release(self->queue, shared); // while the copies may still be queued
    self->buffers[0] = self->buffers[--self->buffer_count];
    new_buffer(self, scratch(BYTES), BYTES);
    for (int i = 0; i < COPIES; i++)
        expect_content(self, self->buffers[(i + 1) % COPIES], contents + i, BYTES, "a copy");
}

static void failed_allocation_is_reported(void)
{
    device *self = open_device();
    nn_buffer *buffer = NULL;
    nn_status status = self->plugin->allocate(self->queue, INT64_C(1) << 59, &buffer);
    expect(status == NN_ERROR_MEMORY && *self->message,
           "allocating 2^59 bytes gave status %d and the message \"%s\"", status, self->message);
    expect_content(self, new_buffer(self, "usable", 6), "usable", 6, "after the failure");
}

// ---- Plans made by hand -------------------------------------------------------------------------

// One launch. Each view is a row of i32 in the slot of the same number.
typedef struct handmade {
    nn_plan plan;
    nn_launch launch;
    const nn_launch *launches[1];
    nn_program body;
    nn_view views[MAX_VIEWS];
    const nn_view *view_pointers[MAX_VIEWS];
    nn_instruction instructions[MAX_INSTRUCTIONS];
    const nn_instruction *instruction_pointers[MAX_INSTRUCTIONS];
} handmade;

static handmade *start_plan(const char *kernel, int view_count, int64_t length)
{
    handmade *self = scratch(sizeof *self);
    self->plan = (nn_plan){sizeof self->plan, 1, view_count, 4, 1, self->launches};
    self->launches[0] = &self->launch;
    self->launch = (nn_launch){.size = sizeof self->launch, .tag = 41};
    while (strcmp(tested_plugin()->kernels[self->launch.kernel]->name, kernel) != 0)
        self->launch.kernel++;
    self->body = (nn_program){sizeof self->body,   NN_SHAPE(length),          view_count, 0,
                              self->view_pointers, self->instruction_pointers};
    self->launch.body = strcmp(kernel, "map") ? NULL : &self->body;
    for (int i = 0; i < view_count; i++) {
        self->views[i] = (nn_view){sizeof(nn_view), i, NN_NONE, NN_I32, 1, 0, {length}, {1}};
        self->view_pointers[i] = &self->views[i];
    }
    return self;
}

// Its arguments are the `count` registers before it.
static void emit(handmade *self, nn_opcode opcode, int count, int64_t number)
{
    int at = self->body.instruction_count++;
    self->instructions[at] =
        (nn_instruction){sizeof(nn_instruction), opcode, NN_I32, count, .number.integer = number};
    for (int i = 0; i < count; i++)
        self->instructions[at].arguments[i] = at - count + i;
    self->instruction_pointers[at] = &self->instructions[at];
}

// The plan outlives the device, since it was made first.
static device *prepared_device(handmade *plan)
{
    device *self = open_device();
    const nn_kernel *kernel = self->plugin->kernels[plan->launch.kernel];
    if (kernel->workspace && kernel->workspace(self->queue, &plan->launch) > 0)
        skip_case("the kernel %s wants a workspace, which a plan made by hand lacks", kernel->name);
    nn_prepared *prepared = NULL;
    check(self, self->plugin->prepare(self->queue, &plan->plan, &prepared));
    self->prepared = prepared;
    return self;
}

static nn_status run(device *self, nn_buffer *const *buffers, const nn_number *scalars)
{
    return self->plugin->run(self->queue, self->prepared,
                             &(nn_run){sizeof(nn_run), buffers, scalars, NULL});
}

// The first vector is from the authors' own kat_vectors, and holds our reference to them.
static void random_bits_are_philox(void)
{
    enum { LENGTH = 67 };
    const uint32_t pi[6] = {0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344, 0xa4093822, 0x299f31d0};
    const uint32_t known[4] = {0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1};
    for (int i = 0; i < 4; i++)
        expect(philox(pi, pi + 4, i) == known[i], "the suite's own Philox is wrong");

    handmade *plan = start_plan("map", 2, LENGTH);
    emit(plan, NN_INSTR_LOAD, 0, 0);
    for (int i = 0; i < 4; i++)
        emit(plan, NN_INSTR_SCALAR, 0, i);
    emit(plan, NN_INSTR_RANDOM, 5, 0);
    emit(plan, NN_INSTR_STORE, 1, 1);
    device *self = prepared_device(plan);
    uint32_t places[LENGTH];
    uint32_t expected[LENGTH];
    for (uint32_t i = 0; i < LENGTH; i++) {
        places[i] = i < 9 ? i : (uint32_t)random_below(INT32_MAX);
        expected[i] =
            philox((uint32_t[]){places[i] / 4, 0, pi[2], pi[3]}, pi + 4, (int)(places[i] % 4));
    }
    nn_buffer *buffers[] = {new_buffer(self, places, sizeof places),
                            new_buffer(self, NULL, sizeof places)};
    check(self, run(self, buffers,
                    (nn_number[]){
                        {(int32_t)pi[2]}, {(int32_t)pi[3]}, {(int32_t)pi[4]}, {(int32_t)pi[5]}}));
    expect_content(self, buffers[1], expected, sizeof expected, "the random words");
}

// out = in[shift...] + scalar 0
static handmade *shifted_sum(void)
{
    handmade *plan = start_plan("map", 2, 2);
    plan->views[0].shift = 1;
    emit(plan, NN_INSTR_LOAD, 0, 0);
    emit(plan, NN_INSTR_SCALAR, 0, 0);
    emit(plan, NN_INSTR_ADD, 2, 0);
    emit(plan, NN_INSTR_STORE, 1, 1);
    return plan;
}

static void each_queued_run_keeps_its_own_table(void)
{
    enum { RUNS = 100 };
    device *self = prepared_device(shifted_sum());
    nn_buffer *input = new_buffer(self, (int32_t[]){10, 20, 30, 40}, 16);
    for (int i = 0; i < RUNS; i++)
        check(self, run(self, (nn_buffer *[]){input, new_buffer(self, NULL, 8)},
                        (nn_number[4]){{i}, {i % 3}}));
    self->plugin->discard(self->queue, self->prepared);
    self->prepared = NULL;
    for (int i = 0; i < RUNS; i++)
        expect_content(self, self->buffers[1 + i],
                       (int32_t[]){10 + i % 3 * 10 + i, 20 + i % 3 * 10 + i}, 8, "a run");
}

static void no_run_stops_after_first_commit(void)
{
    handmade *plan = shifted_sum();
    plan->plan.first_commit = 0;
    device *self = prepared_device(plan);
    nn_buffer *buffers[] = {new_buffer(self, (int32_t[]){1, 2}, 8),
                            new_buffer(self, (int32_t[]){0, 0}, 8)};
    self->interrupted = true;
    nn_status status = run(self, buffers, (nn_number[4]){{5}});
    self->interrupted = false;
    expect(status == NN_OK || status == NN_ERROR_INTERRUPTED, "status %d: %s", status,
           self->message);
    expect_content(self, buffers[1], status == NN_OK ? (int32_t[]){6, 7} : (int32_t[]){0, 0}, 8,
                   "all or nothing");
}

static void a_fault_is_handed_over_once(void)
{
    handmade *plan = start_plan("gather", 3, 3);
    plan->launch.input_count = 2;
    plan->launch.inputs = plan->view_pointers;
    plan->launch.output_count = 1;
    plan->launch.outputs = plan->view_pointers + 2;
    plan->launch.attribute_count = 1;
    plan->launch.attributes = scratch(sizeof(nn_number));
    device *self = prepared_device(plan);
    nn_buffer *buffers[] = {new_buffer(self, (int32_t[]){7, 8, 9, 1}, 16),
                            new_buffer(self, (int32_t[]){2, -5, 0}, 12),
                            new_buffer(self, (int32_t[]){1, 1, 1}, 12)};
    check(self, run(self, buffers, (nn_number[4]){0}));
    expect_content(self, buffers[2], (int32_t[]){9, 0, 7}, 12, "gather");
    nn_fault fault = finish(self);
    expect(fault.found && fault.tag == 41 && fault.index == -5 && fault.bound == 3,
           "the fault is (%d, tag %d, index %" PRId64 ", bound %" PRId64
           "), expected (1, 41, -5, 3)",
           fault.found, fault.tag, fault.index, fault.bound);
    expect(!finish(self).found, "finish did not clear the fault");
}

static void rounding_mode_is_left_alone(void)
{
    device *self = prepared_device(shifted_sum());
    nn_buffer *buffers[] = {new_buffer(self, (int32_t[]){1, 2}, 8), new_buffer(self, NULL, 8)};
    fesetround(FE_UPWARD);
    nn_status status = run(self, buffers, (nn_number[4]){0});
    int mode = fegetround();
    fesetround(FE_TONEAREST);
    check(self, status);
    volatile float tiny = 0x1p-126F;
    expect(mode == FE_UPWARD && tiny / 2 != 0, "a run changed the caller's floating-point mode");
    finish(self);
}

void add_contract_cases(void)
{
    static const plain_case cases[] = {
        ESSENTIAL(table_is_complete),
        ESSENTIAL(longer_structs_keep_their_tails),
        ESSENTIAL(transfers_move_only_the_first_bytes),
        ESSENTIAL(calls_take_effect_in_order),
        ESSENTIAL(failed_allocation_is_reported),
        ESSENTIAL(random_bits_are_philox),
        ESSENTIAL(each_queued_run_keeps_its_own_table),
        ESSENTIAL(no_run_stops_after_first_commit),
        ESSENTIAL(a_fault_is_handed_over_once),
        ESSENTIAL(rounding_mode_is_left_alone),
    };
    add_plain_cases("contract", cases, COUNT(cases));
}
