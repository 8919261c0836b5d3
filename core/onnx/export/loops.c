// Loops as ONNX nodes: an If for one trip or none, a Scan for one over all of its rows, else a
// Loop.
//
// A loop's step has the outputs that inspect.h lists: the states, the trips, and the stacked rows.
#include "onnx/export/steps.h"

#include <stdlib.h>

typedef struct loop_writer {
    exporter *e;
    exporter body;
    int32_t index;
    nn_loop_description form;
    sizes steps;
    nn_tensor *parameters[TRACES]; // and after those, the body's results
    int32_t *readers;    // for each output, its step in the trace, or ABSENT if nothing reads it
    const char **outer;  // the names of the step's inputs,
    const char **inner;  // and what the body calls them
    const char *count;   // i64, or NULL
    int32_t row_outputs; // that are read
} loop_writer;

static const char *whole_number(writer *w, int64_t value)
{
    return number_constant(w, NN_I64, (nn_number){.integer = value});
}

static const char *new_name(writer *w)
{
    return text_of(text_format(&w->memory, "/given_%zu", w->nodes_made++));
}

static int32_t first_row_output(const loop_writer *self)
{
    return self->form.state_count + 1;
}

static bool open_bodies(loop_writer *self)
{
    exporter *e = self->e;
    writer *w = e->w;
    const traced *loop = step_at(e, self->index);
    size_t count = (size_t)loop->op.input_count;
    for (int32_t t = 0; t < TRACES && !nn_failed(w->to.nn); t++) {
        nn_tensor *all = self->parameters[t] =
            region_allocate(&w->memory, count + (size_t)loop->op.output_count, sizeof *all);
        if (all)
            nn_operation_body(e->traces[t].steps[self->index].tensor, &self->form,
                              sizeof self->form, all, loop->op.input_count, all + count,
                              loop->op.output_count);
        self->steps.items[t][0] = self->form.steps;
    }
    self->outer = region_allocate(&w->memory, 2 * count, sizeof *self->outer);
    self->readers = region_allocate(&w->memory, (size_t)loop->op.output_count, sizeof(int32_t));
    if (nn_failed(w->to.nn))
        return false;
    self->inner = self->outer + count;
    for (int32_t i = 0; i < loop->op.input_count; i++)
        self->outer[i] = self->inner[i] = plain_input(e, self->index, i);
    if (count > 0 && !self->parameters[0][count - 1].context)
        self->count =
            cast_to(w, self->outer[count - 1], step_at(e, loop->inputs[count - 1])->dtype, NN_I64);
    for (int32_t i = 0; i < loop->op.output_count; i++)
        self->readers[i] = ABSENT;
    for (int32_t i = self->index; i < e->traces[0].count; i++) {
        if (step_at(e, i)->op.identity == loop->op.identity) {
            self->readers[step_at(e, i)->op.output] = i;
            self->row_outputs += step_at(e, i)->op.output >= first_row_output(self);
        }
    }
    return true;
}

// ---- The body -----------------------------------------------------------------------------------

// Adds its nodes. Its outputs are the next states, the rows that are read, and any stopping test.
static bool write_body(loop_writer *self)
{
    writer *w = self->e->w;
    const nn_operation *op = &step_at(self->e, self->index)->op;
    for (int32_t t = 0; t < TRACES; t++) {
        nn_tensor *results = self->parameters[t] + op->input_count;
        nn_tensor stop = results[self->form.state_count];
        int32_t count = self->form.state_count;
        for (int32_t i = first_row_output(self); i < op->output_count; i++)
            if (self->readers[i] != ABSENT)
                results[count++] = results[i];
        results[count] = stop;
        trace_body(w, self->parameters[t], self->inner, op->input_count, results,
                   count + self->form.stops, &self->body.traces[t]);
    }
    return check_traces(&self->body) && translate_all(&self->body);
}

static const char *body_result(loop_writer *self, int32_t position)
{
    return plain(&self->body, self->body.traces[0].outputs[position]);
}

// Gives the states and the rows nodes of their own, and declares them after `skipped` other
// outputs.
static Onnx__GraphProto *close_body(loop_writer *self, size_t first_node, int32_t input_count,
                                    int32_t skipped)
{
    writer *w = self->e->w;
    int32_t count = self->form.state_count + self->row_outputs;
    const char **results = region_allocate(&w->memory, (size_t)count, sizeof *results);
    for (int32_t i = 0; results && i < count; i++)
        results[i] = NODE(w, "Identity", body_result(self, i));
    Onnx__GraphProto *graph = inner_graph(w, first_node, input_count, skipped + count);
    if (!graph)
        return NULL;
    for (int32_t i = 0; i < count; i++)
        graph->output[skipped + i] =
            declare(&self->body, self->body.traces[0].outputs[i], results[i]);
    graph->n_output = (size_t)skipped + (size_t)count;
    return graph;
}

// The body's first steps are its parameters.
static void declare_parameters(loop_writer *self, Onnx__GraphProto *graph, int32_t count)
{
    for (int32_t i = 0; i < count; i++)
        graph->input[graph->n_input++] = declare(&self->body, i, self->inner[i]);
}

static void pick_rows(loop_writer *self, const char *row)
{
    int32_t first = self->form.state_count;
    for (int32_t i = first; i < first + self->form.input_count; i++)
        self->inner[i] = NODE(self->e->w, "Gather", self->outer[i], row);
}

// ---- The results --------------------------------------------------------------------------------

// The newest node has, after `skipped` others, an output for each state and each row that is read.
static void name_results(loop_writer *self, const char *first, int32_t skipped)
{
    writer *w = self->e->w;
    int32_t made = skipped;
    for (int32_t i = 0; i < step_at(self->e, self->index)->op.output_count; i++) {
        if (i >= self->form.state_count &&
            (i < first_row_output(self) || self->readers[i] == ABSENT))
            continue;
        const char *name = made++ == 0 ? first : add_output(w);
        if (self->readers[i] != ABSENT)
            self->e->values[self->readers[i]] = named(name);
    }
}

static void name_trips(loop_writer *self, const char *trips)
{
    int32_t reader = self->readers[self->form.state_count];
    if (reader != ABSENT)
        self->e->values[reader] = named(cast_to(self->e->w, trips, NN_I64, NN_I32));
}

static const char *all_steps(loop_writer *self)
{
    return NODE(self->e->w, "Squeeze", sizes_tensor(self->e, &self->steps));
}

// Rows that no trip wrote are zero. They are added to a flat list, since a runtime cannot know the
// shape of a row if there was no trip at all.
static void complete_rows(loop_writer *self, bool reverses, bool may_be_short)
{
    exporter *e = self->e;
    writer *w = e->w;
    for (int32_t i = first_row_output(self); i < step_at(e, self->index)->op.output_count; i++) {
        int32_t reader = self->readers[i];
        if (reader == ABSENT)
            continue;
        const char *rows = e->values[reader].name;
        if (reverses)
            rows = NODE(w, "Slice", rows, one_integer(w, -1), one_integer(w, INT64_MIN),
                        one_integer(w, 0), one_integer(w, -1));
        if (may_be_short) {
            const char *missing = NODE(w, "Sub", element_count(e, reader), NODE(w, "Size", rows));
            const char *pads = NODE(w, "Concat", one_integer(w, 0), missing);
            set_integer(w, "axis", 0);
            rows = NODE(w, "Pad", NODE(w, "Reshape", rows, one_integer(w, -1)), pads);
        }
        e->values[reader] = named(may_be_short ? shaped_like(e, rows, reader) : rows);
    }
}

// ---- The three forms ----------------------------------------------------------------------------

// The states as they were, and rows of zeros.
static Onnx__GraphProto *skipping_branch(loop_writer *self)
{
    writer *w = self->e->w;
    size_t first_node = w->graph.n_node;
    int32_t count = self->form.state_count + self->row_outputs;
    Onnx__ValueInfoProto **outputs = region_allocate(&w->memory, (size_t)count, sizeof *outputs);
    for (int32_t i = 0; outputs && i < count; i++) {
        int32_t like = self->body.traces[0].outputs[i];
        const char *name =
            i < self->form.state_count
                ? NODE(w, "Identity", self->outer[i])
                : expanded_like(
                      &self->body,
                      number_constant(w, step_at(&self->body, like)->dtype, (nn_number){0}), like);
        outputs[i] = declare(&self->body, like, name);
    }
    Onnx__GraphProto *graph = inner_graph(w, first_node, 0, 0);
    if (graph) {
        graph->output = outputs;
        graph->n_output = (size_t)count;
    }
    return graph;
}

static void write_if(loop_writer *self)
{
    writer *w = self->e->w;
    size_t first_node = w->graph.n_node;
    pick_rows(self, whole_number(w, 0));
    if (!write_body(self))
        return;
    Onnx__GraphProto *taken = close_body(self, first_node, 0, 0);
    Onnx__GraphProto *skipped = skipping_branch(self);
    const char *first = NODE(w, "If", cast_to(w, self->count, NN_I64, NN_BOOL));
    set_graph(w, "then_branch", taken);
    set_graph(w, "else_branch", skipped);
    name_results(self, first, 0);
    name_trips(self, self->count);
    for (int32_t i = first_row_output(self); i < step_at(self->e, self->index)->op.output_count;
         i++) {
        written *row = self->readers[i] == ABSENT ? NULL : &self->e->values[self->readers[i]];
        if (row)
            row->name = NODE(w, "Unsqueeze", row->name, one_integer(w, 0));
    }
}

static void set_directions(writer *w, const char *attribute, int32_t count)
{
    int64_t *ones = region_allocate(&w->memory, (size_t)count, sizeof *ones);
    for (int32_t i = 0; ones && i < count; i++)
        ones[i] = 1;
    if (ones && count > 0)
        set_integers(w, attribute, ones, count);
}

static void write_scan(loop_writer *self)
{
    writer *w = self->e->w;
    int32_t count = self->form.state_count + self->form.input_count;
    size_t first_node = w->graph.n_node;
    for (int32_t i = 0; i < count; i++)
        self->inner[i] = new_name(w);
    Onnx__GraphProto *graph = write_body(self) ? close_body(self, first_node, count, 0) : NULL;
    if (!graph)
        return;
    declare_parameters(self, graph, count);
    const char *first = add_node(w, "Scan", self->outer, count);
    set_graph(w, "body", graph);
    set_integer(w, "num_scan_inputs", self->form.input_count);
    set_directions(w, "scan_input_directions", self->form.reverse ? self->form.input_count : 0);
    set_directions(w, "scan_output_directions", self->form.reverse ? self->row_outputs : 0);
    name_results(self, first, 0);
    name_trips(self, all_steps(self));
}

// It takes the trip's number, the condition and the trips so far, and first gives the last two.
static Onnx__GraphProto *counting_body(loop_writer *self, const char *end)
{
    writer *w = self->e->w;
    int32_t states = self->form.state_count;
    size_t first_node = w->graph.n_node;
    const char *given[] = {new_name(w), new_name(w), new_name(w)};
    const char *done = NODE(w, "Add", given[0], whole_number(w, 1));
    for (int32_t i = 0; i < states; i++)
        self->inner[i] = new_name(w);
    pick_rows(self, self->form.reverse ? NODE(w, "Sub", end, done) : given[0]);
    if (!write_body(self))
        return NULL;
    const char *goes_on = self->count ? NODE(w, "Less", done, end) : NODE(w, "Identity", given[1]);
    if (self->form.stops)
        goes_on =
            NODE(w, "And", goes_on, NODE(w, "Not", body_result(self, states + self->row_outputs)));
    Onnx__GraphProto *graph = close_body(self, first_node, COUNT_OF(given) + states, 2);
    if (!graph)
        return NULL;
    for (int32_t i = 0; i < COUNT_OF(given); i++)
        graph->input[graph->n_input++] =
            declaration(w, given[i], i == 1 ? NN_BOOL : NN_I64, NN_SCALAR_SHAPE, NULL);
    declare_parameters(self, graph, states);
    graph->output[0] = declaration(w, goes_on, NN_BOOL, NN_SCALAR_SHAPE, NULL);
    graph->output[1] = declaration(w, done, NN_I64, NN_SCALAR_SHAPE, NULL);
    return graph;
}

static void write_loop(loop_writer *self)
{
    writer *w = self->e->w;
    int32_t states = self->form.state_count;
    const char **inputs = region_allocate(&w->memory, (size_t)states + 3, sizeof *inputs);
    if (!inputs)
        return;
    inputs[0] = all_steps(self);
    const char *end = self->count ? self->count : inputs[0];
    inputs[1] = cast_to(w, end, NN_I64, NN_BOOL);
    inputs[2] = whole_number(w, 0);
    memcpy(inputs + 3, self->outer, (size_t)states * sizeof *inputs);
    Onnx__GraphProto *graph = counting_body(self, end);
    const char *trips = add_node(w, "Loop", inputs, states + 3);
    set_graph(w, "body", graph);
    name_results(self, NULL, 1);
    name_trips(self, trips);
    complete_rows(self, self->form.reverse, self->count || self->form.stops);
}

// The first of a loop's outputs in the trace writes them all.
written translate_loop(exporter *e, int32_t index)
{
    loop_writer self = {
        .e = e, .body = {.w = e->w, .batch = e->batch}, .index = index, .steps.count = 1};
    if (e->values[index].name || !open_bodies(&self))
        return e->values[index];
    bool has_results = self.form.state_count + self.row_outputs > 0;
    if (has_results && self.count && self.steps.items[0][0] == 1 && self.form.steps == 1)
        write_if(&self);
    else if (has_results && !self.count && !self.form.stops && self.form.input_count > 0 &&
             self.form.steps > 0)
        write_scan(&self);
    else
        write_loop(&self);
    for (int32_t t = 0; t < TRACES; t++)
        free(self.body.traces[t].steps);
    return e->values[index];
}
