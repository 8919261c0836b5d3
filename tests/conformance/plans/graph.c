// The planner's test: random graphs against the host, fused against unfused, and with values read
// along the way against without.
#include "families.h"
#include "plans/random_graph.h"

#include <math.h>

enum { MAX_RESULTS = 2 * MAX_STEPS };

// A graph on one context.
typedef struct instance {
    graph *graph;
    nn_context *nn;
    const char *name;
    int round;
    int options_round;            // a compiled step keeps the numbers of its trace
    nn_compiled *compiled;        // or NULL: the graph is built again in each round
    bool reads;                   // values at random, all along the way
    nn_tensor tensors[MAX_STEPS]; // by step
    array gradients[MAX_STEPS];   // by step
} instance;

static bool is_leaf(const step *item)
{
    return item->kind == INPUT || item->kind == VARIABLE;
}

// The last float output, which is differentiated. -1 if there is none.
static int loss_step(const graph *self)
{
    int number = self->count - 1;
    while (number >= 0 &&
           !(self->steps[number].output && nn_dtype_is_float(self->steps[number].value.dtype)))
        number--;
    return self->order > 0 ? number : -1;
}

static bool has_gradient(const graph *self, int number)
{
    const step *item = &self->steps[number];
    return number < loss_step(self) && is_leaf(item) && nn_dtype_is_float(item->value.dtype);
}

static int last_use(const graph *self, int number)
{
    for (int later = self->count - 1; later > number; later--)
        for (int i = 0; i < self->steps[later].operand_count; i++)
            if (self->steps[later].operands[i] == number)
                return later;
    return number;
}

static void expect_step(const instance *self, int number, nn_tensor tensor)
{
    const step *item = &self->graph->steps[number];
    expect_within(formatted("%s, round %d: t%d", self->name, self->round, number),
                  download(self->nn, tensor), item->value, step_tolerance(self->graph, item));
}

// ---- Building -----------------------------------------------------------------------------------

static void build_step(instance *self, int number)
{
    const step *item = &self->graph->steps[number];
    nn_tensor x[MAX_OPERANDS] = {0};
    for (int i = 0; i < item->operand_count; i++)
        x[i] = self->tensors[item->operands[i]];
    if (item->kind == OP) {
        call call = call_of(self->graph, item, self->options_round, self->nn);
        nn_tensor y = item->row->build(&call, x);
        // The context that sets the graph's dtypes may lack i64.
        bool too_wide = nn_dtype_of(y) == NN_I64 && item->value.dtype == NN_I32;
        self->tensors[number] = too_wide ? nn_cast(y, NN_I32) : y;
    } else if (item->kind == ASSIGN) {
        nn_assign(x[0], x[1]);
    } else if (item->kind == READ && !self->compiled && (self->reads || !self->graph->rounded)) {
        expect_step(self, item->operands[0], x[0]);
    } else if (item->kind == WANT && !self->compiled) {
        nn_want(x[0]);
    } else if (item->kind == EVALUATE && !self->compiled) {
        nn_evaluate(self->nn, x, 2);
    }
}

// Reads any op's result up to step `last`, and more often that step's own.
static void read_at_random(instance *self, int last)
{
    int number = random_below(2) ? last : (int)random_below(last + 1);
    if (self->graph->steps[number].kind == OP)
        expect_step(self, number, self->tensors[number]);
}

// Takes the inputs in order. Gives the outputs, and then the gradients.
static void build_graph(void *user, const nn_tensor *inputs, nn_tensor *results)
{
    instance *self = user;
    const graph *graph = self->graph;
    nn_tensor leaves[MAX_STEPS];
    int leaf_count = 0;
    for (int number = 0; number < graph->count; number++) {
        if (graph->steps[number].kind == INPUT)
            self->tensors[number] = *inputs++;
        build_step(self, number);
        if (self->reads && random_below(4) == 0)
            read_at_random(self, number);
        if (graph->steps[number].output)
            *results++ = self->tensors[number];
        if (has_gradient(graph, number))
            leaves[leaf_count++] = self->tensors[number];
    }
    if (leaf_count == 0)
        return;
    nn_tensor y = self->tensors[loss_step(graph)];
    if (self->reads)
        expect_step(self, loss_step(graph), y);
    nn_vjp(y, nn_add_scalar(nn_mul_scalar(y, 0.25), 0.5), leaves, leaf_count, results);
    if (self->reads && random_below(2))
        download(self->nn, results[random_below(leaf_count)]);
    if (graph->order > 1)
        nn_vjp(results[0], nn_ones_like(results[0]), leaves, leaf_count, results);
}

static int count_results(const graph *self)
{
    int count = 0;
    for (int number = 0; number < self->count; number++)
        count += self->steps[number].output || has_gradient(self, number);
    return count;
}

static void start_instance(instance *self, bool compiled)
{
    int input_count = 0;
    for (int number = 0; number < self->graph->count; number++) {
        const step *item = &self->graph->steps[number];
        input_count += item->kind == INPUT;
        if (item->kind != VARIABLE)
            continue;
        nn_tensor first = upload(self->nn, item->first_value);
        self->tensors[number] = nn_variable(first);
        nn_release(first);
    }
    if (compiled)
        self->compiled =
            nn_compile(self->nn, build_graph, self, input_count, count_results(self->graph));
}

static void end_instance(void *user)
{
    instance *self = user;
    if (self->compiled)
        nn_compiled_destroy(self->compiled);
    for (int number = 0; number < self->graph->count; number++)
        if (self->graph->steps[number].kind == VARIABLE)
            nn_release(self->tensors[number]);
}

// ---- Running ------------------------------------------------------------------------------------

// A live handle may keep the planner from fusing, or from updating in place; some are read late.
static void release_or_read(instance *self, bool read)
{
    for (int number = 0; !self->compiled && number < self->graph->count; number++) {
        const step *item = &self->graph->steps[number];
        if (item->kind != OP || item->output || item->read_late != read)
            continue;
        if (read)
            expect_step(self, number, self->tensors[number]);
        else
            nn_release(self->tensors[number]);
    }
}

static void run_round(instance *self, int round)
{
    const graph *graph = self->graph;
    self->round = round;
    nn_scope scope = nn_scope_begin(self->nn);
    nn_tensor inputs[MAX_STEPS];
    nn_tensor results[MAX_RESULTS] = {0};
    for (int number = 0, count = 0; number < graph->count; number++)
        if (graph->steps[number].kind == INPUT)
            inputs[count++] = upload(self->nn, graph->steps[number].value);
    if (self->compiled)
        nn_call(self->compiled, inputs, results);
    else
        build_graph(self, inputs, results);
    release_or_read(self, false);
    if (!graph->reads_singly)
        nn_evaluate(self->nn, results, count_results(graph));

    const nn_tensor *next = results;
    for (int number = 0; number < graph->count; number++)
        if (graph->steps[number].output)
            expect_step(self, number, *next++);
    for (int number = 0; number < graph->count; number++)
        if (has_gradient(graph, number))
            self->gradients[number] = download(self->nn, *next++);
    release_or_read(self, true);
    nn_scope_end(scope);
    for (int number = 0; number < graph->count; number++)
        if (graph->steps[number].kind == VARIABLE)
            expect_step(self, number, self->tensors[number]);
}

// The terms of a gradient are as large as the largest gradient, or as the first upstream one, which
// is y / 4 + 1 / 2. A derivative takes four times the roundings (see harness/gradients.c). Both
// sides round to bf16 and f16 at the same places, but may fall on either side of a tie there.
static void expect_same_gradients(const instance *tested, const instance *trusted)
{
    const graph *graph = tested->graph;
    double terms = 0.5;
    double narrowing = 0;
    for (int number = 0; number < graph->count; number++) {
        nn_dtype dtype = graph->steps[number].value.dtype;
        terms = fmax(terms, largest_size(trusted->gradients[number]));
        narrowing = fmax(narrowing, is_narrow_float(dtype) ? epsilon_of(dtype) : 0);
    }
    double computing = 2 * 4 * GRAPH_ROUNDINGS * epsilon_of(NN_F32);
    for (int number = 0; number < graph->count; number++)
        if (has_gradient(graph, number))
            expect_rounded_within(formatted("round %d: the gradient of t%d, %s against %s",
                                            tested->round, number, tested->name, trusted->name),
                                  tested->gradients[number], trusted->gradients[number],
                                  (computing + narrowing) * terms);
}

static void describe(const graph *self)
{
    static const char *const kinds[] = {"input", "variable", "",        "assign",
                                        "read",  "want",     "evaluate"};
    for (int number = 0; number < self->count; number++) {
        const step *item = &self->steps[number];
        const char *text = item->kind == OP ? item->row->name : kinds[item->kind];
        for (int i = 0; i < item->operand_count; i++)
            text = formatted("%s t%d", text, item->operands[i]);
        if (item->kind > OP)
            note("%s", text);
        else
            note("t%d = %s %s: %s %s%s", number, text, item->options[0],
                 nn_dtype_name(item->value.dtype), shape_text(item->value.shape),
                 item->output      ? ", an output"
                 : item->read_late ? ", read late"
                                   : "");
    }
    if (self->reads_singly)
        note("read one at a time");
    if (loss_step(self) >= 0)
        note("and derivative %d of t%d", self->order, loss_step(self));
}

typedef struct graph_family {
    const char *name;
    int count;
    int length;
    case_size size;
    context_kind kind;
    bool compiled;
    bool reads; // with reads against without, and not fused against unfused
} graph_family;

static graph *random_graph(const graph_family *family)
{
    graph *self = scratch(sizeof *self);
    for (int dtype = 0; dtype < NN_DTYPE_COUNT; dtype++)
        self->dtypes |= (uint32_t)nn_supports_dtype(context(family->kind), (nn_dtype)dtype)
                        << dtype;
    self->dtypes &= random_below(2) ? ANY_DTYPE : 1 << NN_F32;
    for (int i = 0; i < COUNT(self->sizes); i++)
        self->sizes[i] = 2 + random_below(family->size == CASE_TINY || i == 0 ? 3 : 70 / i);
    self->order = (int)random_below(3);
    if (family->reads) {
        self->rounded = true;
        self->dtypes = 1 << NN_F32;
        self->order = 1 + (self->order == 2);
    }
    self->favours_layers = random_below(4) == 0;
    self->reads_singly = random_below(4) == 0;
    grow_graph(self, family->length);
    for (int number = 0; number < self->count; number++) {
        step *item = &self->steps[number];
        item->output = item->kind == OP && (last_use(self, number) == number || !random_below(10));
        item->read_late = item->kind == OP && !random_below(15);
        item->value = item->kind == VARIABLE ? item->first_value : item->value;
    }
    return self;
}

static void check_graph(const test_case *self)
{
    const graph_family *family = self->data;
    go_by_dtypes_of(family->kind);
    graph *graph = random_graph(family);
    describe(graph);
    instance *both = scratch(2 * sizeof *both);
    context_kind trusted = family->reads ? family->kind : UNFUSED;
    both[0] = (instance){graph, context(trusted), family->reads ? "unread" : "unfused"};
    both[1] = (instance){graph, context(family->kind), family->reads ? "read" : "fused",
                         .reads = family->reads};
    leave_scope(trusted);
    leave_scope(family->kind);
    defer(end_instance, &both[0]);
    defer(end_instance, &both[1]);
    start_instance(&both[0], false);
    start_instance(&both[1], family->compiled);
    for (int round = 0; round < ROUNDS; round++) {
        for (step *item = graph->steps; item < graph->steps + graph->count; item++)
            if ((round > 0 || item->kind != INPUT) &&
                !compute_step(graph, item, family->compiled ? 0 : round)) {
                expect(round > 0, "the graph cannot be computed as it was grown");
                return; // the variables have outgrown what is exact, or met a kink
            }
        both[0].options_round = both[1].options_round = family->compiled ? 0 : round;
        run_round(&both[0], round);
        run_round(&both[1], round);
        expect_same_gradients(&both[1], &both[0]);
    }
}

void add_graph_cases(void)
{
    static const graph_family families[] = {
        {"short", 300, 4, CASE_TINY, AUDITED},
        {"medium", 300, 12, CASE_TINY, AUDITED},
        {"long", 100, 50, CASE_TINY, AUDITED},
        {"compiled", 200, 12, CASE_TINY, AUDITED, true},
        {"within the least limits", 200, 20, CASE_TINY, LIMITED},
        {"compiled within the least limits", 50, 20, CASE_TINY, LIMITED, true},
        {"guarded", 100, 10, CASE_TINY, GUARDED},
        {"wide", 150, 12, CASE_SMALL, USUAL},
        {"wide and compiled", 50, 12, CASE_SMALL, USUAL, true},
        {"read at any point", 150, 8, CASE_TINY, AUDITED, .reads = true},
        {"wide and read at any point", 350, 3, CASE_SMALL, USUAL, .reads = true},
    };
    for (const graph_family *family = families; family < families + COUNT(families); family++)
        for (int i = 1; i <= family->count; i++)
            add_case((test_case){check_graph, family->size, family == families && i == 1, family},
                     "graph/%s %03d", family->name, i);
}
