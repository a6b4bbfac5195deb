"""Secrets that only their key or their form gives away, and settings that must stay readable."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from torchmatrix.model.masking import mask_secrets
from torchmatrix.model.secret_keys import is_secret_at

SECRET = "Zx81madeUpQq7"

# Each is written as it must be shown. The test puts the secret where the mask is.
SYNTAXES = [
    "api_key=*** lr=0.1",
    "lr=0.1,api_key=***,epochs=3",
    "export AWS_SECRET_ACCESS_KEY='***'",
    "PGPASSWORD=*** psql",
    "Server=db;Pwd=***;Port=1",
    "train.py db.password=*** seed=1",
    "https://example.com/x?access_token=***&page=2",
    "redis://***@cache:6379",
    "epoch 1 token: *** accuracy: 0.9",
    "API key: ***, lr: 0.1",
    '{"apiKey": "***", "lr": 0.1}',
    '{"hf_token":"***"}',
    r'"{\"client_secret\": \"***\", \"lr\": 0.1}"',
    "{'wandb_key': '***', 'lr': 0.1}",
    "{b'x-api-key': b'***'}",
    "Namespace(lr=0.1, hub_token='***', max_tokens=64)",
    "OrderedDict([('password', '***'), ('lr', 0.1)])",
    "Config(token=Wrapped('***'), lr=0.1)",
    "db:\n  password: ***\n  port: 5432",
    "private_key: |\n  ***\nlr: 0.1",
    "api_keys:\n- ***\nlr: 0.1",
    'api-key = "***"  # TOML',
    'secret = """***"""',
    "<password>***</password>",
    "train.py --api-key *** --epochs 1",
    "train.py --hf_token=*** --epochs 1",
    "Command '['run', '--password', '***']' returned 1",
    "Authorization: Basic ***",
    "curl -H 'X-Auth-Token: ***' example.com",
    "{'Authorization': '***'}",
    "Cookie: ***",
    "| api_key | *** |",
    "api_key ........ ***",
    "run,api_key,accuracy\n1,***,0.9\n2,***,0.8",
    "UserWarning: the token *** expires soon",
    "ValueError: invalid API key '***'",
    "Incorrect API key provided: ***.",
    '    os.environ["API_KEY"] = "***"',
    '    token = os.getenv("TOKEN", "***")',
    '    api_key: str = "***"',
    "    assert password == '***'",
    "API_KEY_PROD=***",
]


@pytest.mark.parametrize("shown", SYNTAXES)
def test_a_value_under_a_secret_key_is_masked_in_any_syntax(shown):
    assert mask_secrets(shown.replace("***", SECRET)) == shown
    assert mask_secrets(shown) == shown


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("password=cat", "password=***"),
        ("{'password': 4711, 'lr': 1}", "{'password': ***, 'lr': 1}"),
        ("password: correct horse battery", "password: ***"),
        ("password=a,b(c)d'e lr=1", "password=*** lr=1"),
        ("password=a(b)c lr=1", "password=*** lr=1"),
        ("password=(abc", "password=***"),
        ("password=/abc", "password=***"),
        (r'{"password": "a \" b", "lr": 1}', '{"password": "***", "lr": 1}'),
        ("password: 'it''s'", "password: '***'"),
        ("{'api_key': 'cut sho", "{'api_key': '***"),
        ("{'credentials': {'user': 'me', 'a': ['}']}, 'lr': 1}", "{'credentials': ***, 'lr': 1}"),
        ("get(url, auth=('me', 'horse'))", "get(url, auth=***)"),
        ("bad credentials: password: horse", "bad credentials: *** ***"),
        ("Cookie: a=1; session=horse", "Cookie: ***"),
        ("token=onlylowercase", "token=***"),
        ("got eyJhbGciOiJub25lIn0.eyJhIjoxfQ.c2ln", "got ***"),
        (
            "BEGIN PRIVATE KEY-----\nbWFkZSB1cA\nbWFkZSB1cA\n-----END",
            "BEGIN PRIVATE KEY-----***-----END",
        ),
    ],
)
def test_a_secret_is_masked_whole_whatever_it_holds(text, shown):
    assert mask_secrets(text) == shown


@pytest.mark.parametrize(
    "text",
    [
        "Namespace(max_tokens=1000000, device='cuda', tokenizer='bert-base-uncased')",
        "{'eos_token': '<|endoftext|>', 'pad_token': '[PAD]', 'pad_token_id': 50256}",
        "next token: 50256, predicted_token: cat, token_accuracy=0.912345678901",
        "use_auth_token=True hub_token=None api_key='' auth: null",
        "tokens/s: 1234567.8, ms per token: 0.0123, tokens: [101, 2023]",
        'Missing key(s) in state_dict: "layer1.0.conv1.weight"',
        "unexpected key: model.layers.0.self_attn.q_proj.weight",
        "sort_key=input_ids key_padding_mask=attention_mask",
        "KeyError: 'accuracy_top5'",
        "NoCredentialsError: Unable to locate credentials",
        "    key = self.k_proj(hidden).view(batch, -1)",
        "    next_token = torch.argmax(logits[:, -1], dim=-1)",
        "query: torch.Size([2, 8]), key: torch.Size([2, 8])",
        "the backward pass of aten::conv2d; forward pass: 12.5 ms",
        "token_file=/run/secrets/hub password_length=12 --key /etc/a.pem",
        "--use-auth --epochs 3",
        "dict_keys(['api_key', 'learning_rate'])",
        "Password: ",
        "http://index-auth:3141/simple",
        "    self[key] = parameter",
        'it prints "…token: 50256…" in b and "…api_key=***…" in a',
        "the password is wrong",
        "author=somebody1 patience=10 sigma=0.5 passed=12 signal=SIGSEGV",
        "google-auth==2.23.0rc1 google-auth >=2.23.0rc1",
        '{"conda:aws-c-auth": "0.8.1 h205f482_0", "google-auth": "2.23.0"}',
        "step,max_tokens,token\n1,4096,cat",
    ],
)
def test_plain_settings_and_the_words_of_machine_learning_stay(text):
    assert mask_secrets(text) == text


def test_a_known_secret_does_not_hide_the_key_of_another():
    assert mask_secrets("password=horse", known=["password"]) == "***=***"


@pytest.mark.parametrize(
    ("path", "value", "is_masked"),
    [
        ("[config][api_key]", "horse", True),
        ("[api_keys][0]", "horse", True),
        ("[credentials][user]", "horse", True),
        ("output['hub']['token']", SECRET, True),
        ("output.password", "4711", True),
        ("[config][max_tokens]", "4096", False),
        ("[token][label]", "something else", False),
        ("[tokenizer][eos_token]", "</s>", False),
    ],
)
def test_a_key_path_says_whether_its_value_is_a_secret(path, value, is_masked):
    assert is_secret_at(path, value) == is_masked


@given(st.text("QWXZ789 '\"\\,:{}[]=\n", max_size=30), st.sampled_from([repr, json.dumps]))
def test_no_piece_of_a_quoted_secret_is_left(middle, spelled):
    shown = mask_secrets(spelled({"password": f"Q{middle}Z", "lr": 0.5}))
    assert not set(shown) & set("QWXZ789")
    assert shown.endswith(": 0.5}")


@pytest.mark.parametrize(
    "piece",
    ["key=", "a://b:c", "sk-", "key=[", "token: '", "key ", "secret:\n ", "eyJ-", "key=\\\\"],
)
def test_a_long_repetitive_text_is_searched_to_its_end(piece):
    """A search that took quadratic time would not end."""
    assert mask_secrets(piece * 50_000 + " x" * 3000 + "\napi_key=horse").endswith("api_key=***")
