"""Everything Descant raises, sorted by whose fault it is.

DescantError
├── RequestError            the caller's
│   ├── ContextOverflowError
│   └── NotFoundError
├── SetupError              the operator's
│   ├── FormatError
│   ├── ModelError
│   └── MissingExtraError
├── EngineError             the engine's
├── StoreError              the database's
├── ShutdownError           nobody's
└── OutputError             the model's, and only where the request asked for a guarantee
"""


class DescantError(Exception):
    """The base of all errors. `status` and `code` say how an API reports it."""

    status = 500
    code = "server_error"
    param: str | None = None


class RequestError(DescantError, ValueError):
    """A request cannot be served as it stands. `param` is the path of the field at fault."""

    status = 400
    code = "invalid_request"

    def __init__(
        self, message: str, *, param: str | None = None, code: str | None = None, status: int | None = None
    ) -> None:
        super().__init__(f"{param}: {message}" if param else message)
        self.param = param
        self.code = code or self.code
        self.status = status or self.status


class ContextOverflowError(RequestError):
    """The prompt does not fit. Agents recognise this exact code and wording, and compact their history."""

    code = "context_length_exceeded"

    def __init__(self, tokens: int, maximum: int) -> None:
        # A prompt that fills the context exactly is too long as well: it leaves no room for an answer.
        super().__init__(f"prompt is too long: {tokens} tokens > {min(maximum, tokens - 1)} maximum")


class NotFoundError(RequestError):
    status = 404
    code = "not_found"


class SetupError(DescantError):
    """An option, a file or the installation is wrong."""


class FormatError(SetupError, ValueError):
    """A format is unknown, badly declared, or cannot be found from a template."""


class ModelError(SetupError):
    """A model's vocabulary, template or weights cannot be loaded."""


class MissingExtraError(SetupError, ImportError):
    def __init__(self, feature: str, extra: str) -> None:
        super().__init__(f'{feature} needs the "{extra}" extra: in Descant\'s checkout, run pip install ".[{extra}]"')


class EngineError(DescantError):
    """The engine could not be reached, failed, or sent something that makes no sense."""

    status = 502
    code = "engine_error"
    retry_after: str | None = None  # as the engine's own header has it


class StoreError(DescantError):
    status = 503
    code = "store_error"


class ShutdownError(DescantError):
    status = 503
    code = "shutting_down"

    def __init__(self) -> None:
        super().__init__("the server shut down before the reply was finished; send the request again")


class McpError(DescantError):
    """An MCP server did not list its tools. The status is OpenAI's for this."""

    status = 424
    code = "mcp_error"


class OutputError(DescantError):
    """The model's output broke a guarantee of the request, such as a strict schema."""

    status = 502
    code = "invalid_model_output"
