// The ways to ask for a derivative, each on a function whose derivatives are known by hand.
//
// The function is y = x[b, i]^2 * w[i, o] summed over i, for x [B, I] and w [I, O].
#include "families.h"
#include "harness/op.h"

#include <string.h>

static void weighted_squares(void *user, const nn_tensor *inputs, nn_tensor *outputs)
{
    (void)user;
    outputs[0] = nn_matmul(nn_square(inputs[0]), inputs[1]);
}

static void decompose(const nn_op_use *use, nn_tensor *outputs)
{
    weighted_squares(NULL, use->inputs, outputs);
}

static nn_tensor build_function(const call *call, const nn_tensor *x)
{
    nn_tensor y = NN_NO_TENSOR;
    nn_op_description description = {sizeof description, "weighted_squares", 2, 1, 0, decompose};
    if (op_is(call, "recompute"))
        nn_recompute(weighted_squares, NULL, x, 2, &y, 1);
    else if (op_is(call, "_op"))
        nn_apply_op(nn_define_op(call->nn, &description), x, NULL, &y);
    else
        weighted_squares(NULL, x, &y);
    return y;
}

// The third operand is the vector of a product.
static nn_tensor build_derivative(const call *call, const nn_tensor *x)
{
    nn_tensor y = build_function(call, x);
    nn_tensor total = nn_sum(y, NN_ALL_AXES, false);
    nn_tensor gradients[2] = {0};
    if (op_is(call, "jacobian"))
        return (op_is(call, "batch") ? nn_batch_jacobian : nn_jacobian)(y, x[0]);
    if (op_is(call, "jvp") || op_is(call, "hvp"))
        return op_is(call, "jvp") ? nn_jvp(y, x[0], x[2]) : nn_hvp(total, x[0], x[2]);
    if (op_is(call, "vjp"))
        nn_vjp(y, x[2], x, 2, gradients);
    else if (op_is(call, "grads"))
        nn_grads(total, x, 2, gradients);
    else
        return (op_is(call, "hessian") ? nn_hessian : nn_grad)(total, x[0]);
    return gradients[0];
}

// Each term, for one b, i and o, goes to the place in the result that `layout` spells with those
// letters. It is x^2 * w, differentiated `order` times, and times the vector if there is one.
typedef struct expression {
    int order;
    const char *layout;
    const char *vector;
} expression;

static int64_t spelled(const char *letters, const cursor *term, nn_shape *shape)
{
    static const char axes[] = "bio";
    int64_t flat = 0;
    for (*shape = (nn_shape){0}; *letters; letters++) {
        int64_t axis = strchr(axes, *letters) - axes;
        flat = flat * term->shape.sizes[axis] + term->at[axis];
        shape->sizes[shape->rank++] = term->shape.sizes[axis];
    }
    return flat;
}

static array reference(const call *call, const array *x)
{
    const expression *row = call->data;
    nn_shape terms = with_axis(x[0].shape, 2, x[1].shape.sizes[1]);
    nn_shape shape;
    spelled(row->layout, &(cursor){terms}, &shape);
    array y = new_formulas(x->dtype, shape);
    FOR_EACH(term, terms)
    {
        double base = x[0].values[spelled("bi", &term, &shape)];
        double value = (double[]){base * base, 2 * base, 2}[row->order];
        value *= x[1].values[spelled("io", &term, &shape)];
        value *= row->vector ? x[2].values[spelled(row->vector, &term, &shape)] : 1;
        int64_t i = spelled(row->layout, &term, &shape);
        add_term(y, i, value);
        allow_rounding(y, i, row->vector ? 2 * value : value); // each factor is an op of its own
    }
    return y;
}

#define ROW(name, build, vector, ...)                                                              \
    {                                                                                              \
        name, build, reference, FLOATS, 2, 2, CALLS("2x3 3x4" vector),                             \
            .spreads_nan = true, .data = &(const expression){__VA_ARGS__},                         \
    }

static const op_row rows[] = {
    ROW("grad", build_derivative, "", 1, "bi"),
    ROW("grads", build_derivative, "", 1, "bi"),
    ROW("vjp", build_derivative, " 2x4", 1, "bi", "bo"),
    ROW("jvp", build_derivative, " 2x3", 1, "bo", "bi"),
    ROW("jacobian", build_derivative, "", 1, "bobi"),
    ROW("batch_jacobian", build_derivative, "", 1, "boi"),
    ROW("hessian", build_derivative, "", 2, "bibi"),
    ROW("hvp", build_derivative, " 2x3", 2, "bi", "bi"),
    ROW("recompute", build_function, "", 0, "bo"),
    ROW("apply_op", build_function, "", 0, "bo"),
};

static void doubled_gradient(const nn_op_use *use, nn_tensor *gradients)
{
    nn_tensor y;
    decompose(use, &y);
    nn_vjp(y, nn_mul_scalar(use->upstreams[0], 2), use->inputs, 2, gradients);
}

static void define_op(void)
{
    nn_op_description description = {sizeof description, "doubled",       2, 1, 0,
                                     decompose,          doubled_gradient};
    nn_tensor x[] = {upload_list(NN_F32, NN_SHAPE(1, 2), "1,2"),
                     upload_list(NN_F32, NN_SHAPE(2, 1), "3,5")};
    nn_tensor y = NN_NO_TENSOR;
    nn_apply_op(nn_define_op(context(USUAL), &description), x, NULL, &y);
    expect_list("the result", y, "23");
    expect_list("the op's own gradient", nn_grad(y, x[0]), "12,40");
}

static void check_gradients(void)
{
    nn_tensor x[] = {upload_list(NN_F32, NN_SHAPE(1, 2), "1,2"),
                     upload_list(NN_F32, NN_SHAPE(2, 1), "3,5")};
    double error = nn_check_gradients(weighted_squares, NULL, x, 2, 0.25);
    expect(error < 1e-5, "central differences are exact for a square, but the error is %g", error);
}

static void gradient_for_weight(void *user, const nn_tensor *x, nn_tensor *outputs)
{
    nn_tensor w = *(const nn_tensor *)user;
    outputs[0] = nn_grad(nn_matmul(nn_square(x[0]), w), w);
}

// Every op's row also has the case "mapped".
static void vmap(void)
{
    nn_tensor x = upload_list(NN_F32, NN_SHAPE(3, 2), "1,2,3,4,5,6");
    nn_tensor w = upload_list(NN_F32, NN_SHAPE(2, 1), "3,5");
    nn_tensor gradients = NN_NO_TENSOR;
    nn_vmap(gradient_for_weight, &w, &x, 1, &gradients, 1);
    expect_list("each sample's gradient", gradients, "1,4,9,16,25,36");
}

void add_autograd_cases(void)
{
    static const plain_case cases[] = {PLAIN(define_op, CASE_TINY),
                                       PLAIN(check_gradients, CASE_TINY), PLAIN(vmap, CASE_TINY)};
    add_ops("autograd", rows, COUNT(rows));
    add_plain_cases("autograd", cases, COUNT(cases));
}
