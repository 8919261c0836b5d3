// Imported operators on small types, quantised tensors and wide integers, and with rare options.
#include "onnx_files.h"
#include "op_helpers.h"

#include <math.h>

enum {
    ONNX_UINT16 = 4,
    ONNX_FLOAT16 = 10,
    ONNX_UINT64 = 13,
    ONNX_E4M3FN = 17,
    ONNX_E5M2 = 19,
    ONNX_INT4 = 22
};

static blob cast(const char *input, const char *output, int64_t type)
{
    return node_with("Cast", input, output, integer_attribute("to", type));
}

// Of a model that does not use its input.
static nn_tensor result_of(nn_context *nn, blob file)
{
    return nn_forward(written_and_read(parse(nn, file)), nn_zeros(nn, NN_F32, NN_SHAPE(1)));
}

// ---- Small types --------------------------------------------------------------------------------

static void small_integers_wrap_after_each_operator(void **state)
{
    nn_context *nn = *state;
    nn_layer *model =
        parse(nn, MODEL(21, initializer("k", ONNX_INT8, NN_SHAPE(3), RAW(int8_t, 100, -128, -1)),
                        cast("x", "small", ONNX_INT8), node("Add", "small k", "sum"),
                        node("Max", "sum k", "larger"), cast("larger", "wide", ONNX_UINT16),
                        cast("wide", "y", ONNX_FLOAT)));
    assert_values(nn_forward(written_and_read(model), FLOATS(100, -1, -5)), 0, 100, 127, 65535);
}

static void packed_and_tiny_elements_are_read(void **state)
{
    nn_context *nn = *state;
    blob nibbles = initializer("k", ONNX_INT4, NN_SHAPE(3), RAW(uint8_t, 0x87, 0x0F));
    assert_values(result_of(nn, MODEL(21, nibbles, cast("k", "y", ONNX_FLOAT))), 0, 7, -8, -1);
    blob bytes = initializer("k", ONNX_E4M3FN, NN_SHAPE(4), RAW(uint8_t, 0x01, 0x7E, 0xB9, 0x7F));
    assert_values(result_of(nn, MODEL(21, bytes, cast("k", "y", ONNX_FLOAT))), 0, 0x1p-9, 448,
                  -1.125, NAN);
    parse(nn, MODEL(21, initializer("k", ONNX_INT4, NN_SHAPE(5), RAW(uint8_t, 1, 2)),
                    cast("k", "y", ONNX_FLOAT)));
    assert_error(nn, NN_ERROR_FORMAT, "INT4", "3 bytes");
}

static void tiny_floats_round_to_even(void **state)
{
    nn_context *nn = *state;
    nn_tensor x = FLOATS(1.125F, 1.375F, -1e6F, 0x1.8p-16F, 15.9F);
    blob saturating = MODEL(21, cast("x", "tiny", ONNX_E5M2), cast("tiny", "y", ONNX_FLOAT));
    assert_values(nn_forward(parse(nn, saturating), x), 0, 1, 1.5, -57344, 0x1p-15, 16);
    blob plain = JOIN(integer_attribute("to", ONNX_E5M2), integer_attribute("saturate", 0));
    assert_values(nn_forward(parse(nn, MODEL(21, node_with("Cast", "x", "y", plain))), x), 0, 1,
                  1.5, -INFINITY, 0x1p-15, 16);
}

static void assert_integers(nn_tensor x, const int64_t *wanted, int64_t count)
{
    int64_t got[8];
    nn_to_i64(x, got, count);
    assert_ok(x.context);
    assert_memory_equal(got, wanted, (size_t)count * sizeof *got);
}

static void wide_integers_stay_exact(void **state)
{
    nn_context *nn = *state;
    if (!nn_supports_dtype(nn, NN_I64))
        skip();
    const int64_t big = (INT64_C(1) << 60) + 1;
    blob numbers = JOIN(node_with("Constant", "", "big", integer_attribute("value_int", big)),
                        INTEGERS("end", NN_SCALAR_SHAPE, big + 5),
                        INTEGERS("two", NN_SCALAR_SHAPE, 2), node("Range", "big end two", "range"));
    assert_integers(result_of(nn, MODEL(18, numbers, node("Identity", "range", "y"))),
                    ARRAY(int64_t, big, big + 2, big + 4));
    blob padded = JOIN(INTEGERS("pads", NN_SHAPE(2), 1, -2), node("Pad", "range pads end", "y"));
    assert_integers(result_of(nn, MODEL(18, numbers, padded)), ARRAY(int64_t, big + 5, big));
    blob top = initializer("top", ONNX_UINT64, NN_SHAPE(2), RAW(uint64_t, UINT64_MAX, 4));
    blob shift = JOIN(initializer("by", ONNX_UINT64, NN_SHAPE(1), RAW(uint64_t, 2)),
                      node_with("BitShift", "top by", "y", text_attribute("direction", "RIGHT")));
    assert_integers(result_of(nn, MODEL(18, top, shift)), ARRAY(int64_t, INT64_MAX / 2, 1));
    result_of(nn, MODEL(18, top, node("ReduceMax", "top", "y")));
    assert_error(nn, NN_ERROR_UNSUPPORTED, "uint64", "2^63");
}

// ---- Quantised tensors --------------------------------------------------------------------------

static void a_gradient_passes_through_quantising_within_its_range(void **state)
{
    nn_context *nn = *state;
    nn_layer *model =
        parse(nn, MODEL(21, WEIGHT("w", NN_SHAPE(3, 1), 0.25F, 0.75F, 100), NUMBER("scale", 0.5F),
                        initializer("zero", ONNX_INT8, NN_SCALAR_SHAPE, RAW(int8_t, -3)),
                        node("QuantizeLinear", "w scale zero", "levels"),
                        node("DequantizeLinear", "levels scale zero", "rounded"),
                        node("MatMul", "x rounded", "y")));
    nn_tensor y = nn_forward(model, SHAPED(FLOATS(2, 3, 4), 1, 3));
    assert_values(y, 0, 2 * 0 + 3 * 1 + 4 * 65);
    assert_int_equal(nn_layer_parameter_count(model, false), 3);
    assert_values(nn_grad(nn_sum(y, NN_ALL_AXES, false), nn_layer_variable(model, "w")), 0, 2, 3,
                  0);
}

static void a_last_block_may_be_short(void **state)
{
    nn_context *nn = *state;
    blob file =
        MODEL(21, initializer("k", ONNX_INT8, NN_SHAPE(1, 3), RAW(int8_t, -1, 2, 3)),
              WEIGHT("scale", NN_SHAPE(1, 2), 0.5F, 10),
              node_with("DequantizeLinear", "k scale", "y", integer_attribute("block_size", 2)));
    assert_values(result_of(nn, file), 0, -0.5, 1, 30);
}

// ---- Options ------------------------------------------------------------------------------------

static void squares_of_f16_do_not_overflow(void **state)
{
    nn_context *nn = *state;
    blob narrow = cast("x", "narrow", ONNX_FLOAT16);
    nn_tensor x = SHAPED(FLOATS(-1000, 1000), 1, 1, 1, 2);
    blob response =
        MODEL(18, narrow, node_with("LRN", "narrow", "y", integer_attribute("size", 1)));
    assert_values(nn_forward(parse(nn, response), x), 1e-3, -1000 / pow(101, 0.75),
                  1000 / pow(101, 0.75));
    assert_values(
        nn_forward(parse(nn, MODEL(18, narrow, node("MeanVarianceNormalization", "narrow", "y"))),
                   x),
        0, -1, 1);
}

static nn_tensor run_lstm(nn_context *nn, blob attributes)
{
    blob file = MODEL(14, WEIGHT("w", NN_SHAPE(1, 4, 1), 1, 1, 1, 1),
                      WEIGHT("r", NN_SHAPE(1, 4, 1), 0.5, 0.5, 0.5, 0.5),
                      node_with("LSTM", "x w r", "all y", attributes));
    return nn_forward(parse(nn, file), SHAPED(FLOATS(1, 2), 2, 1, 1));
}

static void activations_take_their_numbers_in_turn(void **state)
{
    nn_context *nn = *state;
    assert_values(run_lstm(nn, words_attribute("activations", "HardSigmoid Tanh Tanh")), 1e-5,
                  0.828677);
    // Each gate is sum / 2 + 1 and the cell is tripled: h = 1.5 * 4.5, and then the sum is 5.375.
    blob tuned = JOIN(words_attribute("activations", "Affine Relu Affine"),
                      reals_attribute("activation_alpha", ARRAY(float, 0.5, 3)),
                      reals_attribute("activation_beta", ARRAY(float, 1)));
    assert_values(run_lstm(nn, tuned), 1e-6, 3.6875 * 3 * 3.6875 * (1.5 + 5.375));
}

// With equal scores, each query gets the mean of the values that it sees.
static nn_tensor attend(nn_context *nn, blob more, const char *outputs)
{
    blob file =
        MODEL(25, WEIGHT("q", NN_SHAPE(1, 1, 2, 1), 0, 0), INTEGERS("count", NN_SHAPE(1), 3),
              node_with("Attention", "q x x", outputs, more));
    return nn_forward(parse(nn, file), SHAPED(FLOATS(1, 2, 6, 100), 1, 1, 4, 1));
}

static void attention_hides_padding_and_what_is_outside_its_window(void **state)
{
    nn_context *nn = *state;
    blob counted =
        JOIN(text_field(1, ""), text_field(1, ""), text_field(1, ""), text_field(1, "count"));
    blob causal = JOIN(counted, integer_attribute("is_causal", 1));
    assert_values(attend(nn, counted, "y"), 1e-6, 3, 3);
    assert_values(attend(nn, causal, "y"), 1e-6, 1.5, 3);
    assert_values(attend(nn, JOIN(causal, integer_attribute("left_window_size", 1)), "y"), 1e-6,
                  1.5, 4);
    blob weights = JOIN(integer_attribute("right_window_size", 0),
                        integer_attribute("qk_matmul_output_mode", 3));
    assert_values(attend(nn, weights, "a k v y"), 1e-6, 1, 0, 0, 0, 0.5, 0.5, 0, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(small_integers_wrap_after_each_operator),
        CONTEXT_TEST(packed_and_tiny_elements_are_read),
        CONTEXT_TEST(tiny_floats_round_to_even),
        CONTEXT_TEST(wide_integers_stay_exact),
        CONTEXT_TEST(a_gradient_passes_through_quantising_within_its_range),
        CONTEXT_TEST(a_last_block_may_be_short),
        CONTEXT_TEST(squares_of_f16_do_not_overflow),
        CONTEXT_TEST(activations_take_their_numbers_in_turn),
        CONTEXT_TEST(attention_hides_padding_and_what_is_outside_its_window),
    };
    return RUN_TESTS(tests);
}
