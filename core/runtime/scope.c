// Scopes, and tensors that outlive them.
#include "runtime/evaluate.h"

// Each pending value holds on to its graph, so a loop inside an outer scope may pile up only so
// many.
enum { MOST_PENDING = 1024 };

static bool is_outermost(const nn_context *nn)
{
    return nn->level == 0;
}

static bool has_too_much_pending(const nn_context *nn)
{
    return nn->call_level == 0 &&
           nn->assignments + nn->kept.count + nn->wanted.count > MOST_PENDING;
}

nn_scope nn_scope_begin(nn_context *nn)
{
    // A failure inside the scope must not take back what was assigned before it.
    if (is_usable(nn) && is_outermost(nn) && nn->touched.count)
        evaluate_pending(nn);
    if (!is_usable(nn))
        return (nn_scope){nn, 0, 0}; // nothing can be made in it
    open_scope opened = {nn->level + 1, ++nn->scope_serial};
    if (!LIST_PUSH(&nn->memory, nn->scopes, opened))
        return (nn_scope){nn, 0, 0};
    nn->level++;
    return (nn_scope){nn, (uint32_t)nn->scopes.count, opened.serial};
}

static void end_scope(nn_scope scope, nn_tensor *results, int32_t count)
{
    nn_context *nn = scope.context;
    if (!nn || scope.depth == 0)
        return;
    bool is_open = scope.depth <= (uint32_t)nn->scopes.count &&
                   nn->scopes.items[scope.depth - 1].serial == scope.serial;
    if (!is_open) {
        error_set(&nn->error, NN_ERROR_STATE, "scope_end: the scope has ended already");
        return;
    }
    int32_t level = nn->scopes.items[scope.depth - 1].level;
    if (level <= nn->call_level) {
        error_set(&nn->error, NN_ERROR_STATE,
                  "scope_end: a callback cannot end a scope that was begun outside it");
        return;
    }
    level_end(nn, level, results, count);
    bool has_pending = nn->touched.count || nn->kept.count || nn->wanted.count;
    if (has_pending && (is_outermost(nn) || has_too_much_pending(nn)))
        evaluate_pending(nn);
}

void nn_scope_end(nn_scope scope)
{
    end_scope(scope, NULL, 0);
}

nn_tensor nn_scope_return(nn_scope scope, nn_tensor x)
{
    call c = call_begin(scope.context, "scope_return");
    checked_slot(c.nn, x);
    call_end(c);
    end_scope(scope, &x, 1);
    return is_usable(scope.context) ? x : invalid_tensor(scope.context);
}

nn_tensor nn_keep(nn_tensor x)
{
    nn_context *nn = x.context;
    call c = call_begin(nn, "keep");
    node *constant = node_of(nn, add_alias(nn, &op_detach, x));
    nn_tensor kept = invalid_tensor(nn);
    if (constant && (is_tracing(nn) || nn->planning))
        evaluate_apart(nn, &constant, 1); // there is no later run to take it along
    else if (constant && LIST_PUSH(&nn->memory, nn->kept, constant))
        node_retain(constant);
    if (constant && is_usable(nn))
        kept = handle_create(nn, node_retain(constant), NULL, 0);
    call_end(c);
    if (kept.slot && is_outermost(nn) && evaluate_pending(nn) != NN_OK) {
        nn_release(kept);
        return invalid_tensor(nn);
    }
    return kept;
}
