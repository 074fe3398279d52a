// Chooses the variant for a call, by the rules of the Python launcher.
#pragma once

#include "errors.h"
#include "runtime.h"
#include "sizes.h"

enum { TLA_ALIGNMENT = 512 };

static int tla_check_form(const tla_parameter *p, const tla_tensor *given) {
    if (!given) return tla_fail(TLA_BAD_ARGUMENTS, "%s is NULL", p->text);
    if (given->dtype != p->dtype) return tla_fail(TLA_BAD_ARGUMENTS, "%s got another dtype", p->text);
    if (given->rank != p->rank) return tla_fail(TLA_BAD_ARGUMENTS, "%s got %d axes", p->text, given->rank);
    return TLA_OK;
}

static int tla_check_layout(const tla_parameter *p, const tla_tensor *given, const tla_tensor *declared) {
    if (memcmp(given->shape, declared->shape, (size_t)p->rank * sizeof(int64_t))) {
        tla_fail(0, "%s got the shape (", p->text);
        tla_show_shape(given);
        tla_fail(0, "), but needs (");
        tla_show_shape(declared);
        return tla_fail(TLA_BAD_ARGUMENTS, ")");
    }
    for (int axis = 0; axis < p->rank; axis++)
        if (tla_steps(given, axis) && tla_stride(given, axis) != tla_stride(declared, axis))
            return tla_fail(TLA_BAD_ARGUMENTS, "%s %s", p->text, p->strides[0] ? "got others" : "must be contiguous");
    if (p->written && !tla_is_spread(declared))
        return tla_fail(TLA_BAD_ARGUMENTS, "%s is written, but its elements share memory", p->text);
    return TLA_OK;
}

static bool tla_holds(const tla_parameter *p, int64_t value) {
    if (p->element_bytes == 8) return true;
    int64_t span = INT64_C(1) << (8 * p->element_bytes);
    int64_t least = p->dtype >= TLA_INT8 && p->dtype <= TLA_INT64 ? -span / 2 : 0;
    return least <= value && value < least + span;
}

static int tla_find_sizes(const tla_argument *arguments, tla_plan *plan) {
    const tla_parameter *first = plan->variant->parameters, *end = first + plan->variant->count;
    for (const tla_parameter *p = first; p < end; p++) {
        if (p->role == TLA_INPUT && tla_check_form(p, arguments[p->argument].input)) return TLA_BAD_ARGUMENTS;
        if (p->role != TLA_INTEGER) continue;
        int64_t value = plan->values[p->name] = arguments[p->argument].integer;
        plan->is_known[p->name] = true;
        if (!tla_holds(p, value)) return tla_fail(TLA_BAD_ARGUMENTS, "%s cannot hold %" PRId64, p->text, value);
    }
    for (bool learnt = true; learnt;) {
        learnt = false;
        for (const tla_parameter *p = first; p < end; p++)
            for (int axis = 0; p->role == TLA_INPUT && axis < p->rank; axis++) {
                const tla_tensor *given = arguments[p->argument].input;
                learnt |= tla_solve(p->shape[axis], given->shape[axis], plan);
                if (p->strides[0] && tla_steps(given, axis))
                    learnt |= tla_solve(p->strides[axis], tla_stride(given, axis), plan);
            }
    }
    for (const tla_parameter *p = first; p < end; p++) tla_choose_strides(p, plan);
    for (const tla_parameter *p = first; p < end; p++)
        if (p->role == TLA_SYMBOL && !(plan->is_known[p->name] && tla_holds(p, plan->values[p->name])))
            return tla_fail(TLA_BAD_ARGUMENTS, "the size %s does not follow from the arguments", p->text);
    return TLA_OK;
}

static bool tla_count(const tla_size *size, const tla_plan *plan, int64_t *result) {
    return tla_evaluate(size, plan, result) && 0 <= *result && *result <= INT32_MAX;
}

static bool tla_reserve(tla_plan *plan, int64_t bytes, int64_t *offset) {
    *offset = (plan->workspace_bytes + TLA_ALIGNMENT - 1) / TLA_ALIGNMENT * TLA_ALIGNMENT;
    return !__builtin_add_overflow(*offset, bytes, &plan->workspace_bytes);
}

static bool tla_declare(tla_plan *plan, int position) {
    const tla_parameter *p = &plan->variant->parameters[position];
    tla_tensor *declared = &plan->declared[position];
    *declared = (tla_tensor){.dtype = p->dtype, .rank = p->rank, .has_strides = p->strides[0] != NULL};
    int64_t elements = 1, reach = 1, *bytes = &plan->bytes[position];
    for (int axis = 0; axis < p->rank; axis++) {
        if (!tla_count(p->shape[axis], plan, &declared->shape[axis])) return false;
        if (p->strides[0] && !tla_count(p->strides[axis], plan, &declared->strides[axis])) return false;
        if (__builtin_mul_overflow(elements, declared->shape[axis], &elements)) return false;
        if (__builtin_add_overflow(reach, (declared->shape[axis] - 1) * declared->strides[axis], &reach)) return false;
    }
    if (__builtin_mul_overflow(elements && p->strides[0] ? reach : elements, p->element_bytes, bytes)) return false;
    return p->role != TLA_SCRATCH || tla_reserve(plan, *bytes, &plan->offsets[position]);
}

static int tla_try(const tla_variant *variant, const tla_argument *arguments, tla_plan *plan) {
    plan->variant = variant;
    memset(plan->is_known, 0, sizeof plan->is_known);
    if (tla_find_sizes(arguments, plan)) return TLA_BAD_ARGUMENTS;
    if (!tla_evaluate(variant->blocks, plan, &plan->blocks) || plan->blocks > TLA_MOST_BLOCKS)
        return tla_fail(TLA_BAD_ARGUMENTS, "these sizes give no grid of at most %d blocks", TLA_MOST_BLOCKS);
    if (!tla_evaluate(variant->workspace_bytes, plan, &plan->own_workspace_bytes))
        return tla_fail(TLA_BAD_ARGUMENTS, "these sizes give no size for the workspace");
    plan->workspace_bytes = plan->own_workspace_bytes > 0 ? plan->own_workspace_bytes : 0;
    if (variant->lock_bytes) tla_reserve(plan, variant->lock_bytes, &plan->lock_offset);
    for (int i = 0; i < variant->count; i++) {
        const tla_parameter *p = &variant->parameters[i];
        if (p->role > TLA_SCRATCH) continue;
        if (!tla_declare(plan, i)) return tla_fail(TLA_BAD_ARGUMENTS, "these sizes give %s no shape", p->text);
        if (p->role == TLA_INPUT && tla_check_layout(p, arguments[p->argument].input, &plan->declared[i]))
            return TLA_BAD_ARGUMENTS;
    }
    return TLA_OK;
}

// `variants` ends with one that has no chip.
static int tla_choose(const char *op, const tla_variant *variants, const tla_argument *arguments, tla_plan *plan) {
    char chip[64] = "";
    tla_message[0] = 0;
    int code = TLA_CALL(rtGetSocVersion, chip, sizeof chip - 1);
    if (code) return code;
    code = tla_fail(TLA_WRONG_CHIP, "%s has no variant for this machine's %s", op, chip);
    for (const tla_variant *variant = variants; variant->chip; variant++) {
        if (strcmp(variant->chip, chip) || !variant->binary_bytes) continue;
        tla_fail(0, code == TLA_WRONG_CHIP ? " that takes these arguments:\n  " : "\n  ");
        if (!(code = tla_try(variant, arguments, plan))) return tla_message[0] = 0, TLA_OK;
    }
    return code;
}

static int tla_prepare(const char *op, const tla_variant *variants, const tla_argument *arguments, uint64_t *bytes) {
    tla_plan plan;
    int code = tla_choose(op, variants, arguments, &plan);
    if (code) return code;
    for (int i = 0; i < plan.variant->count; i++) {
        const tla_parameter *p = &plan.variant->parameters[i];
        if (p->role != TLA_OUTPUT) continue;
        tla_tensor *output = arguments[p->argument].output;
        if (!output) return tla_fail(TLA_BAD_ARGUMENTS, "%s is NULL", p->text);
        plan.declared[i].data = output->data;
        *output = plan.declared[i];
    }
    if (bytes) *bytes = (uint64_t)plan.workspace_bytes;
    return TLA_OK;
}
