from aider.coders import Coder
from aider.io import InputOutput
from aider.models import Model, model_info_manager
from chat import talk

model_info_manager._update_cache = lambda: None  # which would download a list of models
model = Model("gpt-4o")
model.token_count = len  # and this, a tokeniser
coder = Coder.create(
    model, io=InputOutput(pretty=False, yes=True, fancy_input=False), fnames=["a.py"], use_git=False, map_tokens=0
)
talk(coder.run, lambda text: coder.run_one(text, preproc=True), coder.run)
