from tests.workbench.on_ndif import chat_and_monitor_give_the_local_results


def test_chat_and_monitor_give_the_local_results(ndif, tiny, tmp_path):
    chat_and_monitor_give_the_local_results(tiny("llama"), tmp_path)
