// Says what a launch does, and how much work that is, for profiles and logs.
#include "plan/plan.h"

#include <stdio.h>
#include <string.h>

// By opcode. Those that compute nothing have no name.
static const char *const instruction_names[] = {[NN_INSTR_CAST] = "cast",
                                                "narrow",
                                                "select",
                                                "add",
                                                "sub",
                                                "mul",
                                                "div",
                                                "min",
                                                "max",
                                                "neg",
                                                "abs",
                                                "eq",
                                                "ne",
                                                "lt",
                                                "le",
                                                "and",
                                                "or",
                                                "xor",
                                                "floor",
                                                "round",
                                                "sqrt",
                                                "ldexp",
                                                "ilogb",
                                                "random",
                                                "exp",
                                                "log",
                                                "expm1",
                                                "log1p",
                                                "sin",
                                                "cos",
                                                "atan",
                                                "tanh",
                                                "erf",
                                                "pow",
                                                "fmod"};

enum { MOST_NAMED_INSTRUCTIONS = 12 };

typedef struct writer {
    char *at;
    size_t left;
} writer;

PRINTF_LIKE(2, 3) static void say(writer *out, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(out->at, out->left, format, arguments);
    va_end(arguments);
    size_t written = length >= 0 && (size_t)length < out->left ? (size_t)length : out->left - 1;
    out->at += written;
    out->left -= written;
}

static void say_sizes(writer *out, const int64_t *sizes, int32_t rank)
{
    for (int32_t axis = 0; axis < rank; axis++)
        say(out, "%s%lld", axis ? "x" : "", (long long)sizes[axis]);
}

static double view_bytes(const nn_view *view)
{
    double bytes = view->slot == NN_NONE ? 0 : (double)nn_dtype_size(view->dtype);
    for (int32_t axis = 0; axis < view->rank; axis++)
        bytes *= view->strides[axis] ? (double)view->sizes[axis] : 1;
    return bytes;
}

static bool is_input(const nn_launch *launch, const nn_view *view)
{
    for (int32_t i = 0; i < launch->input_count; i++)
        if (launch->inputs[i]->slot == view->slot && launch->inputs[i]->offset == view->offset)
            return true;
    return false;
}

// Returns the bytes that the program moves, besides the launch's inputs.
static double say_program(writer *out, const nn_launch *launch, const nn_program *self)
{
    int32_t counts[NN_INSTR_FMOD + 1] = {0};
    int32_t named = 0;
    say_sizes(out, self->domain.sizes, self->domain.rank);
    say(out, " {");
    for (int32_t i = 0; i < self->instruction_count; i++) {
        nn_opcode opcode = self->instructions[i]->opcode;
        counts[opcode]++;
        if (instruction_names[opcode] && named++ < MOST_NAMED_INSTRUCTIONS)
            say(out, "%s ", instruction_names[opcode]);
    }
    if (named > MOST_NAMED_INSTRUCTIONS)
        say(out, "+%d ", named - MOST_NAMED_INSTRUCTIONS);
    say(out, "%d in %d out}", counts[NN_INSTR_LOAD],
        counts[NN_INSTR_STORE] + counts[NN_INSTR_YIELD]);
    double bytes = 0;
    for (int32_t i = 0; i < self->view_count; i++)
        bytes += is_input(launch, self->views[i]) ? 0 : view_bytes(self->views[i]);
    return bytes;
}

// Masks show among the inputs. The window's width and the other numbers are no part of a plan.
static void say_attention(writer *out, const nn_launch *launch)
{
    int64_t features = launch->attributes[NN_ATTENTION_FEATURES].integer;
    say(out, "%s", launch->attributes[NN_ATTENTION_CAUSAL].integer ? " causal" : "");
    say(out, "%s", features & NN_ATTENTION_WINDOWED ? " window" : "");
    say(out, "%s", features & NN_ATTENTION_PACKED ? " packed" : "");
    say(out, "%s", features & NN_ATTENTION_CAPPED ? " capped" : "");
    say(out, "%s", features & NN_ATTENTION_DROPPED ? " dropout" : "");
}

static double product(const int64_t *sizes, int32_t first, int32_t end)
{
    double result = 1;
    for (int32_t axis = first; axis < end; axis++)
        result *= (double)sizes[axis];
    return result;
}

// Counts causal attention in full, as PyTorch's counter does.
static double flops_of(const char *kernel, const nn_launch *launch)
{
    const nn_view *const *in = launch->inputs;
    const nn_shape *result = launch->epilogue ? &launch->epilogue->domain : NULL;
    double results = result ? product(result->sizes, 0, result->rank) : 0;
    if (strcmp(kernel, "matmul") == 0)
        return 2 * results * (double)in[0]->sizes[in[0]->rank - 1];
    if (strcmp(kernel, "matmul_pair") == 0)
        return 2 * results * (double)(in[0]->sizes[1] + in[2]->sizes[1]);
    if (strcmp(kernel, "conv") == 0)
        return 2 * results * product(in[1]->sizes, 1, 4);
    if (strcmp(kernel, "conv_input_grad") == 0)
        return 2 * product(in[0]->sizes, 0, 4) * product(in[1]->sizes, 1, 4);
    if (strcmp(kernel, "conv_weight_grad") == 0)
        return 2 * results * product(in[1]->sizes, 0, 3);
    bool is_gradient = strcmp(kernel, "attention_grad") == 0;
    if (!is_gradient && strcmp(kernel, "attention") != 0)
        return 0;
    const nn_view *const *qkv = in + is_gradient;
    double scores = product(qkv[0]->sizes, 0, 3) * (double)qkv[1]->sizes[1];
    double key_size = (double)qkv[0]->sizes[3];
    double value_size = (double)qkv[2]->sizes[3];
    return 2 * scores * (is_gradient ? 3 * key_size + 2 * value_size : key_size + value_size);
}

void describe_launch(const nn_context *nn, const plan *self, int32_t position, char *text,
                     size_t text_bytes, nn_kernel_time *time)
{
    const nn_launch *launch = self->work.launches[position];
    *time = (nn_kernel_time){.size = sizeof *time,
                             .position = position,
                             .stage = launch->stage,
                             .kernel = nn->device.plugin.kernels[launch->kernel]->name,
                             .description = text};
    time->flops = flops_of(time->kernel, launch);
    writer out = {text, text_bytes};
    text[0] = '\0';
    for (int32_t i = 0; i < launch->input_count; i++) {
        const nn_view *input = launch->inputs[i];
        say(&out, "%s", i ? ", " : "");
        say_sizes(&out, input->sizes, input->rank);
        say(&out, "%s", input->rank && input->strides[input->rank - 1] != 1 ? "'" : "");
        time->bytes += view_bytes(input);
    }
    if (strcmp(time->kernel, "attention") == 0 || strcmp(time->kernel, "attention_grad") == 0)
        say_attention(&out, launch);
    say(&out, "%s", launch->rough_products ? " tf32" : "");
    for (int32_t i = 0; i < launch->output_count; i++)
        time->bytes += launch->outputs[i] ? view_bytes(launch->outputs[i]) : 0;
    if (launch->body)
        time->bytes += say_program(&out, launch, launch->body);
    if (launch->epilogue) {
        say(&out, " -> ");
        time->bytes += say_program(&out, launch, launch->epilogue);
    }
    if (launch->sums) {
        say(&out, " + sums ");
        say_sizes(&out, launch->sums->sizes, launch->sums->rank);
        time->bytes += view_bytes(launch->sums);
    }
}
