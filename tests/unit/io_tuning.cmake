add_dependencies(${test} nntrain nnrun nnbench nngrad-cpu finetune_chat)
