// The values of a whole model: initialising, copying, blending and converting them.
#include "graph/variable.h"
#include "layers/state.h"
#include "ops/pointwise.h"
#include "runtime/evaluate.h"

#include <nngrad/ops.h>
#include <nngrad/random.h>

#include <math.h>

// ---- Initialising -------------------------------------------------------------------------------

// The variance is gain / fan.
static const struct {
    double gain;
    bool adds_fan_out;
    bool normal;
} initializers[] = {
    [NN_INIT_DEFAULT] = {1.0 / 3, false, false}, [NN_INIT_GLOROT_UNIFORM] = {2, true, false},
    [NN_INIT_GLOROT_NORMAL] = {2, true, true},   [NN_INIT_HE_UNIFORM] = {2, false, false},
    [NN_INIT_HE_NORMAL] = {2, false, true},
};

nn_tensor nn_initial_weight(nn_context *nn, nn_initializer scheme, nn_dtype dtype, nn_shape shape)
{
    call c = call_begin(nn, "initial_weight");
    if ((uint32_t)scheme >= (uint32_t)COUNT_OF(initializers))
        return call_fail(c, NN_ERROR_ARGUMENT, "%d is no nn_initializer", (int)scheme);
    if (shape.rank < 2 || shape.rank > NN_MAX_RANK)
        return call_fail(c, NN_ERROR_SHAPE, "a weight has 2 to %d axes, not %d", NN_MAX_RANK,
                         shape.rank);
    double fan = (double)shape.sizes[1];
    if (initializers[scheme].adds_fan_out)
        fan += (double)shape.sizes[0];
    for (int32_t axis = 2; axis < shape.rank; axis++)
        fan *= (double)shape.sizes[axis];
    double deviation = sqrt(initializers[scheme].gain / fmax(fan, 1));
    if (initializers[scheme].normal)
        return call_return(c, nn_random_normal(nn, dtype, shape, 0, deviation));
    double bound = sqrt(3) * deviation;
    return call_return(c, nn_random_uniform(nn, dtype, shape, -bound, bound));
}

nn_status nn_initialize(nn_layer *layer, const char *pattern, nn_initializer scheme)
{
    if (!layer_is_usable(layer))
        return missing_object(nn_layer_context(layer), "layer");
    call c = call_begin(layer->nn, "initialize");
    nn_state *parameters = nn_layer_parameters(layer, pattern);
    for (int32_t i = 0; i < nn_state_count(parameters); i++) {
        nn_tensor weight = nn_state_variable(parameters, i);
        if (nn_rank(weight) >= 2)
            nn_assign(weight,
                      nn_initial_weight(c.nn, scheme, nn_dtype_of(weight), nn_shape_of(weight)));
    }
    nn_state_destroy(parameters);
    evaluate_pending(c.nn); // or a step that fails would take the new values back
    return call_end(c);
}

// ---- Copying and blending -----------------------------------------------------------------------

static void check_alike(nn_context *nn, const nn_state *target, const nn_state *source)
{
    for (int32_t i = 0; i < source->entries.count; i++)
        if (nn_state_find(target, nn_state_name(source, i)) < 0)
            fail(nn, NN_ERROR_ARGUMENT, "the target has no \"%s\"", nn_state_name(source, i));
    for (int32_t i = 0; i < target->entries.count && !nn_failed(nn); i++) {
        const char *name = nn_state_name(target, i);
        int32_t match = nn_state_find(source, name);
        if (match < 0) {
            fail(nn, NN_ERROR_ARGUMENT, "the source has no \"%s\"", name);
            return;
        }
        nn_shape ours = nn_shape_of(nn_state_variable(target, i));
        nn_shape theirs = nn_shape_of(nn_state_variable(source, match));
        if (!shape_equal(&ours, &theirs))
            fail(nn, NN_ERROR_SHAPE, "\"%s\" is %s in the target, but %s in the source", name,
                 shape_text(ours).text, shape_text(theirs).text);
    }
}

// The source's value on the target's context. The cast happens on a side that has both dtypes.
static nn_tensor fetch(nn_tensor source, nn_context *nn, nn_dtype dtype)
{
    if (source.context == nn)
        return nn_cast(source, dtype);
    call away = call_begin(source.context, NULL);
    bool casts_first = nn_supports_dtype(source.context, dtype);
    nn_tensor copy = nn_copy_to(casts_first ? nn_cast(source, dtype) : source, nn);
    if (call_end(away) != NN_OK)
        fail(nn, nn_error_code(source.context), "%s", nn_error_message(source.context));
    return nn_cast(copy, dtype);
}

// A small step towards the source would be lost in 16 bits, so those get an f32 master.
static nn_tensor blended(nn_tensor ours, nn_tensor theirs, double weight)
{
    nn_context *nn = ours.context;
    variable *named = variable_of(nn, ours);
    nn_dtype dtype = dtype_register(nn_dtype_of(ours));
    bool is_narrow = named && dtype != named->type.dtype;
    if (is_narrow && !nn_is_valid(named->average))
        named->average = variable_create(nn, nn_zeros(nn, dtype, named->type.shape));
    nn_tensor old = is_narrow ? refined(ours, named->average) : ours;
    nn_tensor value = nn_add(old, nn_mul_scalar(nn_sub(fetch(theirs, nn, dtype), old), weight));
    if (is_narrow)
        nn_assign(named->average, value);
    return cast_like(value, ours);
}

static void blend_states(const nn_state *target, const nn_state *source, double weight)
{
    nn_context *nn = target->nn;
    nn_state *done = state_create(nn); // a shared variable must be blended only once
    for (int32_t i = 0; i < target->entries.count && !nn_failed(nn); i++) {
        nn_tensor ours = nn_state_variable(target, i);
        if (state_holds(done, ours))
            continue;
        nn_dtype dtype = nn_dtype_of(ours);
        int32_t match = nn_state_find(source, nn_state_name(target, i));
        nn_tensor theirs = nn_state_variable(source, match);
        bool copies = weight == 1 || !nn_dtype_is_float(dtype);
        nn_tensor value = copies ? fetch(theirs, nn, dtype) : blended(ours, theirs, weight);
        state_add(done, "", "", ours, false);
        nn_assign(ours, value);
    }
    if (nn_failed(nn))
        state_cancel(done);
    nn_state_destroy(done);
}

static nn_status blend(const char *name, nn_layer *target, nn_layer *source, double weight)
{
    if (!target || !source)
        return missing_object(nn_layer_context(target ? target : source), "source or target");
    call c = call_begin(target->nn, name);
    nn_state *ours = nn_layer_state(target);
    nn_state *theirs = nn_layer_state(source);
    if (!isfinite(weight))
        fail(c.nn, NN_ERROR_ARGUMENT, "the weight must be finite");
    else if (!theirs)
        fail(c.nn, nn_error_code(source->nn), "%s", nn_error_message(source->nn));
    else if (ours)
        check_alike(c.nn, ours, theirs);
    if (ours && !nn_failed(c.nn))
        blend_states(ours, theirs, weight);
    nn_state_destroy(ours);
    nn_state_destroy(theirs);
    evaluate_pending(c.nn); // or a step that fails would take the new values back
    return call_end(c);
}

nn_status nn_copy_weights(nn_layer *target, nn_layer *source)
{
    return blend("copy_weights", target, source, 1);
}

nn_status nn_blend_weights(nn_layer *target, nn_layer *source, double weight)
{
    return blend("blend_weights", target, source, weight);
}

// ---- Converting ---------------------------------------------------------------------------------

// For each entry, the variable that takes its place.
static nn_state *converted_state(const nn_state *old, nn_dtype dtype)
{
    nn_state *converted = state_create(old->nn);
    for (int32_t i = 0; i < old->entries.count && !nn_failed(old->nn); i++) {
        nn_tensor original = nn_state_variable(old, i);
        int32_t first = 0;
        while (first < i && !nn_is_same(nn_state_variable(old, first), original))
            first++;
        if (first < i) {
            state_add(converted, "", "", nn_state_variable(converted, first), false);
        } else if (nn_dtype_of(original) == dtype || !nn_dtype_is_float(nn_dtype_of(original))) {
            state_add(converted, "", "", original, false);
        } else {
            nn_tensor fresh = nn_variable(nn_cast(original, dtype));
            nn_set_frozen(fresh, nn_is_frozen(original));
            state_add(converted, "", "", fresh, false);
            nn_release(fresh);
        }
    }
    return state_finish(converted);
}

nn_status nn_layer_convert(nn_layer *layer, nn_dtype dtype)
{
    if (!layer)
        return NN_ERROR_ARGUMENT;
    call c = call_begin(layer->nn, "layer_convert");
    if (!nn_dtype_is_float(dtype))
        fail(c.nn, NN_ERROR_DTYPE, "%s is no float dtype", nn_dtype_name(dtype));
    layer_list layers = list_layers(layer);
    nn_state *old = nn_layer_state(layer);
    nn_state *converted = old ? converted_state(old, dtype) : NULL;
    int32_t entry = 0; // a state lists the variables in this very order
    for (int32_t i = 0; converted && i < layers.count; i++) {
        nn_layer *owner = layers.items[i].layer;
        for (int32_t j = 0; j < owner->variables.count; j++)
            replace_variable(&owner->variables.items[j], nn_state_variable(converted, entry++));
    }
    nn_state_destroy(converted);
    nn_state_destroy(old);
    free_layer_list(c.nn, &layers);
    return call_end(c);
}
