add_dependencies(${test} nntrain nnrun nngrad-cpu finetune_classifier)
