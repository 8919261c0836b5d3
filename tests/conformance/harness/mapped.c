// An op under nn_vmap. Each sample's value is held to the reference. Its gradients, taken inside
// the map and through it, are held to those of the op on that sample alone.
#include "harness/op.h"

#include <math.h>
#include <string.h>

enum { SAMPLES = 3 };

typedef struct trial {
    const op_row *row;
    call calls[SAMPLES];
    bool is_mapped[MAX_OPERANDS];
    bool has_gradients;
    nn_tensor operands[MAX_OPERANDS]; // with all samples, if mapped
} trial;

// Inputs: the upstream, and the mapped operands. Outputs: the value, and a gradient for each
// operand that has one.
static void run_sample(void *user, const nn_tensor *inputs, nn_tensor *outputs)
{
    const trial *self = user;
    const call *first = self->calls;
    nn_tensor x[MAX_OPERANDS];
    nn_tensor floats[MAX_OPERANDS];
    int count = 0;
    const nn_tensor *next = inputs + 1;
    for (int i = 0; i < MAX_OPERANDS; i++) {
        x[i] = self->is_mapped[i] ? *next++ : self->operands[i];
        if (is_differentiable(first->operands[i]))
            floats[count++] = x[i];
    }
    outputs[0] = self->row->build(first, x);
    if (self->has_gradients)
        nn_vjp(outputs[0], inputs[0], floats, count, outputs + 1);
}

// Maps one operand, and each other one by chance.
static void choose_operands(trial *self)
{
    call *first = self->calls;
    int64_t surely = random_below(first->count);
    while (!first->operands[surely].values)
        surely = (surely + 1) % first->count;
    for (int i = 0; i < first->count; i++) {
        self->is_mapped[i] = first->operands[i].values && (i == surely || random_below(2));
        nn_tensor samples[SAMPLES];
        for (int s = 0; s < SAMPLES; s++) {
            if (!self->is_mapped[i])
                self->calls[s].operands[i] = first->operands[i];
            samples[s] = upload(first->nn, self->calls[s].operands[i]);
        }
        self->operands[i] = self->is_mapped[i] ? nn_stack(samples, SAMPLES, 0) : samples[0];
    }
}

static array sample_of(array all, int sample)
{
    array one = new_array(all.dtype, without_axis(all.shape, 0));
    memcpy(one.values, all.values + sample * one.count, (size_t)one.count * sizeof(double));
    return one;
}

static void check_gradients(trial *self, array upstreams, const nn_tensor *outputs)
{
    call *first = self->calls;
    nn_context *nn = first->nn;
    nn_tensor through[MAX_OPERANDS];
    nn_tensor alone[SAMPLES][MAX_OPERANDS];
    gradients_of(first, outputs[0], upload(nn, upstreams), self->operands, through);
    double terms = 0;
    array y = {0};
    for (int s = 0; s < SAMPLES; s++) {
        call *own = &self->calls[s];
        nn_tensor x[MAX_OPERANDS];
        upload_operands(own, DENSE, x);
        array upstream = sample_of(upstreams, s);
        gradients_of(own, self->row->build(own, x), upload(nn, upstream), x, alone[s]);
        y = self->row->reference(own, own->operands);
        terms = fmax(terms, size_of_terms(own, y, upstream));
    }
    const nn_tensor *inside = outputs + 1;
    for (int i = 0; i < first->count; i++) {
        if (!is_differentiable(first->operands[i]))
            continue;
        nn_tensor each[SAMPLES];
        for (int s = 0; s < SAMPLES; s++)
            each[s] = alone[s][i];
        nn_tensor all = nn_stack(each, SAMPLES, 0);
        array expected = download(nn, all);
        double error =
            fmax(largest_size(expected), terms) * derivative_error(self->row, first, y, 1);
        if (expected.dtype != NN_F32 && expected.dtype != NN_F64)
            error += largest_size(expected) * epsilon_of(expected.dtype);
        expect_within("a gradient inside the map", download(nn, *inside++), expected, error);
        if (!self->is_mapped[i])
            expected = download(nn, nn_sum(all, NN_AXES(0), false));
        expect_within("a gradient through the map", download(nn, through[i]), expected,
                      SAMPLES * error);
    }
}

void check_mapped(const test_case *self)
{
    trial t = {self->data};
    for (int s = 0; s < SAMPLES; s++)
        t.calls[s] = start_call(t.row, self->text, self->dtype);
    nn_context *nn = t.calls->nn;
    choose_operands(&t);
    array y = t.row->reference(t.calls, t.calls->operands);
    array upstreams = random_array(floating(y.dtype), with_axis(y.shape, 0, SAMPLES), -1, 1);
    t.has_gradients = t.row->order > 0 && nn_dtype_is_float(y.dtype);
    nn_tensor inputs[1 + MAX_OPERANDS] = {upload(nn, upstreams)};
    int input_count = 1;
    int output_count = 1;
    for (int i = 0; i < t.calls->count; i++) {
        if (t.is_mapped[i])
            inputs[input_count++] = t.operands[i];
        output_count += t.has_gradients && is_differentiable(t.calls->operands[i]);
    }
    nn_tensor outputs[1 + MAX_OPERANDS];
    nn_vmap(run_sample, &t, inputs, input_count, outputs, output_count);
    array got = download(nn, outputs[0]);
    for (int s = 0; s < SAMPLES; s++)
        expect_close("the result", sample_of(got, s),
                     t.row->reference(&t.calls[s], t.calls[s].operands), t.row->ulps);
    if (output_count > 1)
        check_gradients(&t, upstreams, outputs);
}
