"""Train Granite with TRL's GRPO on real tool loops, whose tokens are never encoded a second time.

pip install trl==1.20.0
python examples/trl_rollouts.py

It takes one step, which needs about 6 GB of memory on a CPU.
"""

import json

import torch
from datasets import Dataset
from transformers import AutoTokenizer
from trl import GRPOConfig, GRPOTrainer

import descant

NAME = "ibm-granite/granite-4.0-350m"
MOST_TURNS = 3
MOST_TOKENS = 48  # for one turn
DEGREES = {"Oslo": 7, "Lisbon": 21}
TOOLS = [
    {
        "name": "get_weather",
        "description": "Get the current weather in a city.",
        "parameters": {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
    }
]

tokenizer = AutoTokenizer.from_pretrained(NAME)
model = descant.Model.from_tokenizer(tokenizer)


def sample(policy, prompt_ids):
    """Give the ids of one turn, and their log probabilities. Any engine that takes and gives ids would do."""
    prompt = torch.tensor([prompt_ids], device=policy.device)
    output = policy.generate(
        prompt,
        attention_mask=torch.ones_like(prompt),
        do_sample=True,
        top_k=0,
        max_new_tokens=MOST_TOKENS,
        eos_token_id=sorted(model.tokens.stop_ids),
        output_scores=True,
        return_dict_in_generate=True,
    )
    logprobs = policy.compute_transition_scores(output.sequences, output.scores, normalize_logits=True)
    return output.sequences[0, len(prompt_ids) :], logprobs[0]


def run_tool(call):
    if call.status not in ("ok", "repaired") or call.name != "get_weather":
        return "Error: that is no valid call."
    city = str(json.loads(call.arguments).get("city"))
    return json.dumps({"celsius": DEGREES.get(city)})


def play(policy, messages):
    """Run one tool loop, and give its rollout and the model's last reply."""
    rollout = model.rollout(messages, tools=TOOLS)
    reply = rollout.add_output(*sample(policy, rollout.token_ids))
    for _ in range(MOST_TURNS - 1):
        if not reply.tool_calls:
            break
        results = [{"role": "tool", "tool_call_id": call.id, "content": run_tool(call)} for call in reply.tool_calls]
        rollout.add_messages(results)
        reply = rollout.add_output(*sample(policy, rollout.token_ids))
    return rollout, reply


def rollout_func(prompts, trainer):
    """Play each prompt once, since TRL's sampler has already repeated it `num_generations` times.

    TRL leaves out of the loss the ids whose `env_mask` is 0, and passes `answer` on to the reward.
    """
    fields = {"prompt_ids": [], "completion_ids": [], "logprobs": [], "env_mask": [], "answer": []}
    for messages in prompts:
        rollout, reply = play(trainer.model, messages)
        start = rollout.prompt_length
        fields["prompt_ids"].append(rollout.token_ids[:start])
        fields["completion_ids"].append(rollout.token_ids[start:])
        fields["logprobs"].append(rollout.logprobs[start:])
        fields["env_mask"].append(rollout.loss_mask[start:])
        fields["answer"].append(reply.content)
    return fields


def tells_the_temperature_briefly(answer, city, **_):
    return [(str(DEGREES[place]) in text) - len(text) / 1000 for text, place in zip(answer, city, strict=True)]


if __name__ == "__main__":
    rows = [{"city": city, "prompt": [{"role": "user", "content": f"How warm is it in {city}?"}]} for city in DEGREES]
    config = GRPOConfig(
        output_dir="grpo-granite",
        max_steps=1,
        num_generations=2,
        per_device_train_batch_size=2,
        gradient_checkpointing=False,  # which would switch off the cache that `generate` needs
        bf16=torch.cuda.is_available(),
        logging_steps=1,
        report_to="none",
        save_strategy="no",
    )
    GRPOTrainer(
        NAME,
        reward_funcs=tells_the_temperature_briefly,
        args=config,
        train_dataset=Dataset.from_list(rows),
        processing_class=tokenizer,
        rollout_func=rollout_func,
    ).train()
