"""`chat`, against a loop with plain hooks, and through a real terminal."""

import os
import re
import select
import sys
import time

import psutil
import pytest
import torch

import interv
from tests import literal
from tests.conversations.cases import TEMPLATES
from tests.support import save_tiny_model

V = torch.linspace(-3, 5, 32)
STEPS = 6


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("chat")
    name = save_tiny_model("llama", folder)
    (folder / "chat_template.jinja").write_text(TEMPLATES["trims"])
    return name


def saved(model, folder, **settings):
    given = {"topic": "snow", "vector": V, "layer": 1, "alpha": 2} | settings
    interv.steer("a", model=model, chat=True, save=folder, max_new_tokens=1, **given)
    return folder


def by_hand(model, talk, change, start):
    """The greedy reply, with no cache, and with `change` added from position `start` of the prompt on."""
    module, tokenizer = literal.load(model)
    prompt, reply = tokenizer.apply_chat_template(talk, add_generation_prompt=True).input_ids, []

    def add(_, __, output):
        output[:, start % len(prompt) :] += change

    with literal.blocks(module)[1].register_forward_hook(add), torch.no_grad():
        while len(reply) < STEPS and tokenizer.eos_token_id not in reply:
            reply.append(int(module(torch.tensor([prompt + reply])).logits[0, -1].argmax()))
    return tokenizer.decode(reply, skip_special_tokens=True)


@pytest.mark.parametrize(("positions", "start"), [("last", -1), ("all", 1)])
def test_each_side_has_its_own_history_and_the_dose_can_change(model, tmp_path, positions, start):
    chat, talks = interv.chat(saved(model, tmp_path, positions=positions), max_new_tokens=STEPS), ([], [])
    for text, dose in (("Hello", 1), ("Why?", 1), ("So?", 1), ("Go on", -0.5), ("And?", -0.5)):
        seen = []
        if dose != chat.dose:
            chat.dose = dose
        replies = chat.say(text, seen.append)
        for talk, reply, change in zip(talks, replies, (0 * V, 2 * dose * V), strict=True):
            talk.append({"role": "user", "content": text})
            assert reply == by_hand(model, talk, change, start)
            talk.append({"role": "assistant", "content": reply})
        assert seen[-1] == replies and len(set(seen)) > STEPS
        assert replies.clean != replies.edited


def test_an_interrupted_turn_is_forgotten_and_early_turns_make_room(model, tmp_path, capsys):
    chat = interv.chat(saved(model, tmp_path), max_new_tokens=STEPS)

    def interrupt(replies):
        if len(replies.edited) > 1:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        chat.say("Stop", interrupt)
    with pytest.raises(interv.InputError, match="too long"):
        chat.say("z" * 300)
    assert chat.history == []
    texts = ["x" * 90, "y" * 90, "z" * 40]
    replies = [chat.say(text).edited for text in texts]
    assert "no longer sees: 1." in capsys.readouterr().err
    turns = [("user", texts[1]), ("assistant", replies[1]), ("user", texts[2])]
    assert replies[2] == by_hand(model, [{"role": r, "content": c} for r, c in turns], 2 * V, -1)


def test_a_turn_doesnt_read_the_earlier_ones_again(model, tmp_path):
    module, widths = literal.load(model)[0], []
    edit = interv.load_intervention(saved(model, tmp_path))
    with module.get_input_embeddings().register_forward_pre_hook(
        lambda _, ids: widths.append(ids[0].shape[1])
    ):
        chat = interv.chat(edit, model=module, allow_transfer=True, max_new_tokens=STEPS)
        chat.say("x" * 100)
        assert max(widths) > 100
        widths.clear()
        chat.say("Why?")
    assert max(widths) < 50


def test_several_conditions_are_refused(model):
    with pytest.raises(interv.InputError, match="one edit"):
        interv.chat(model=model, topic="snow", strength=[0.1, 0.2])


class Terminal:
    """`interv chat` in a process of its own, whose controlling terminal this is."""

    def __init__(self, *args):
        import pty

        self.shown, self.read = "", 0
        self.process, self.keys = pty.fork()
        if not self.process:
            command = [os.path.join(os.path.dirname(sys.executable), "interv"), "chat", *map(str, args)]
            os.execve(command[0], command, os.environ | {"TERM": "xterm", "COLUMNS": "100", "LINES": "30"})

    def type(self, keys, until):
        """What the terminal shows from now until it has shown the pattern `until`."""
        os.write(self.keys, keys.encode())
        start, deadline = len(self.shown), time.monotonic() + 300
        while not re.search(until, self.shown[start:], re.DOTALL):
            assert select.select([self.keys], [], [], deadline - time.monotonic())[0], self.shown[-2000:]
            self.shown += os.read(self.keys, 2**16).decode(errors="replace")
        return self.shown[start:]

    def status(self):
        return os.waitstatus_to_exitcode(os.waitpid(self.process, 0)[1])


PROMPT = r"[\n\x1b].*> $"


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
def test_a_real_terminal(model, tmp_path):
    # This edit makes the model write the control character that starts a terminal's commands, and slowly.
    (tmp_path / "escape.py").write_text(
        "import interv, time, torch\n"
        "def edit(x, alpha, p):\n"
        "    time.sleep(0.02)\n"
        "    return x + alpha * (torch.arange(x.shape[1]) == p['token'])\n"
        "def fit(site, topic):\n"
        "    return interv.Fit({'token': torch.tensor(site.checkpoint.tokenizer.encode('\\x1b')[-1:])})\n"
        "Escape = interv.Method('escape', fit, edit=edit, where='logits')\n"
    )
    given = ["--model", model, "--topic", "snow", "--method", f"{tmp_path}/escape.py:Escape", "--alpha", 99]
    assert (
        interv.chat(model=model, topic="snow", method=given[5], alpha=99).say("Hi").edited[:2] == "\x1b\x1b"
    )
    terminal = Terminal(*given, "--max-new-tokens", 100)
    terminal.type("", "Ctrl-D.*> $")

    first = terminal.type("Hello\n", "escape for snow.*> $")
    assert first.count("clean") > 1  # it was drawn while it grew
    assert "0.5 times" in terminal.type("/dose 0.5\n", PROMPT)
    assert "0.5 times" in terminal.type("\x1b[A\n", PROMPT)  # the up arrow
    assert "a number" in terminal.type("/dose lots\n", PROMPT)
    terminal.type("Again\n", "0.5 × escape")
    assert "Stopped" in terminal.type("\x03", PROMPT)
    assert "context is full" in terminal.type("More\n", "0.5 × escape.*> $")
    assert "too long" in terminal.type("z" * 300 + "\n", "Shorten.*> $")
    terminal.type("/clear\n", "empty.*> $")
    assert "context is full" not in terminal.type("Hello\n", "0.5 × escape.*> $")
    terminal.type("\x04", "\n")
    assert terminal.status() == 0
    assert "Traceback" not in terminal.shown
    # All that is left once the terminal's own styles and movements are taken out.
    assert "\x1b" not in re.sub(r"\x1b\[[\d;?]*[mhlAK]", "", terminal.shown)

    terminal = Terminal("-i", saved(model, tmp_path / "edit"))
    terminal.type("", "Ctrl-D.*> $")
    # Python misses a Ctrl-C that comes between its prompt and its first read, so a key goes first.
    terminal.type("z", "z")
    while psutil.Process(terminal.process).status() != psutil.STATUS_SLEEPING:
        time.sleep(0.1)
    terminal.type("\x03", "\n")
    assert terminal.status() == 130 and "Traceback" not in terminal.shown
