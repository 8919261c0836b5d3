// How well a classifier does: accuracy and the confusion matrix.
#include "ops/pointwise.h"

#include <nngrad/train.h>

// Flat i32 lists, in which a label that is left out has become 0.
typedef struct outcomes {
    nn_tensor predictions;
    nn_tensor labels;
    nn_tensor counted; // bool
    int64_t classes;
} outcomes;

static bool read_outcomes(nn_context *nn, nn_tensor scores, nn_tensor labels, outcomes *found)
{
    tensor_type type;
    if (!read_float_type(nn, scores, "the scores", &type) ||
        !check_rank(nn, "the scores", &type.shape, 1))
        return false;
    int64_t columns = type.shape.sizes[--type.shape.rank];
    labels = as_indices(nn, labels, "the labels");
    nn_shape given = nn_shape_of(labels);
    if (nn_failed(nn) || !check_shape(nn, "the labels", &given, &type.shape))
        return false;
    nn_shape flat = NN_SHAPE(shape_count(&given));
    nn_tensor best = columns == 1 ? is_above(scores, 0) : nn_argmax(scores, NN_AXES(-1), false);
    labels = reshaped(labels, flat);
    found->classes = columns == 1 ? 2 : columns;
    found->predictions = nn_cast(reshaped(best, flat), NN_I32);
    found->counted = nn_greater_equal(labels, integer_literal(labels, 0));
    labels = checked_indices(nn_maximum(labels, integer_literal(labels, 0)), found->classes);
    found->labels = nn_cast(labels, NN_I32);
    return !nn_failed(nn);
}

static nn_tensor count_true(nn_tensor flags)
{
    return nn_cast(nn_sum(flags, NN_ALL_AXES, false), NN_F32);
}

nn_tensor nn_accuracy(nn_tensor scores, nn_tensor labels)
{
    call c = call_begin(scores.context, "accuracy");
    outcomes found;
    if (!read_outcomes(c.nn, scores, labels, &found))
        return call_abandon(c);
    nn_tensor right = count_true(nn_and(found.counted, nn_equal(found.predictions, found.labels)));
    nn_tensor all = count_true(found.counted);
    return call_return(c, nn_div(right, nn_maximum(all, literal(all, 1))));
}

nn_tensor nn_confusion_matrix(nn_tensor scores, nn_tensor labels)
{
    call c = call_begin(scores.context, "confusion_matrix");
    outcomes found;
    if (!read_outcomes(c.nn, scores, labels, &found))
        return call_abandon(c);
    int64_t classes = found.classes;
    if (classes > INT32_MAX / classes)
        return call_fail(c, NN_ERROR_SHAPE, "%lld classes are too many", (long long)classes);
    nn_tensor rows = nn_mul(found.labels, integer_literal(found.labels, classes));
    nn_tensor counts =
        nn_scatter_add(nn_zeros(c.nn, NN_I32, NN_SHAPE(classes * classes)), 0,
                       nn_add(rows, found.predictions), nn_cast(found.counted, NN_I32));
    return call_return(c, nn_reshape(counts, NN_SHAPE(classes, classes)));
}
