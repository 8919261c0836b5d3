// Trains on a background thread of a C++ program, which stops it with nn_interrupt and then uses
// the model.
#include <nngrad/nn.h>

#include <cmath>
#include <cstdio>
#include <future>
#include <memory>
#include <thread>

// Learns the sum of eight numbers until the context fails, and says when the fit is good.
static void train(nn_context *nn, nn_layer *model, std::promise<void> good_enough)
{
    nn_optimizer *sgd = nn_sgd(model, 0.1, nullptr);
    bool told = false;
    while (!nn_failed(nn)) {
        nn_scope scope = nn_scope_begin(nn);
        nn_tensor x = nn_random_uniform(nn, NN_F32, NN_SHAPE(256, 8), -1, 1);
        nn_tensor loss = nn_mse_loss(nn_forward(model, x), nn_sum(x, NN_AXES(1), true), nullptr);
        nn_minimize(sgd, loss);
        if (nn_item(loss) < 1e-6 && !told) {
            good_enough.set_value();
            told = true;
        }
        nn_scope_end(scope);
    }
}

int main()
{
    std::unique_ptr<nn_context, decltype(&nn_context_destroy)> owner(nn_context_create(nullptr),
                                                                     nn_context_destroy);
    nn_context *nn = owner.get();
    nn_layer *model = nn_linear(nn, 8, 1, nullptr);

    std::promise<void> good_enough;
    std::future<void> told = good_enough.get_future();
    std::thread trainer(train, nn, model, std::move(good_enough));
    told.wait();
    nn_interrupt(nn); // the only call that is allowed while another thread uses the context
    trainer.join();

    std::printf("training ended: %s\n", nn_error_message(nn));
    if (nn_error_code(nn) != NN_ERROR_INTERRUPTED)
        return 1;
    nn_clear_error(nn);
    double sum = nn_item(nn_forward(model, nn_ones(nn, NN_F32, NN_SHAPE(1, 8))));
    std::printf("eight ones add up to %.3f\n", sum);
    return std::fabs(sum - 8) < 0.05 ? 0 : 1;
}
