"""The torch.distributed backend "uet". PyTorch finds it by itself."""

from typing import Any


def _create(options: Any, _: object) -> Any:
    # Not before it is wanted, since this module is loaded with every `import torch`.
    from .forming import create

    return create(options)


def register() -> None:
    """Makes the backend known."""
    import torch.distributed as dist

    if dist.is_available() and not hasattr(dist.Backend, "UET"):
        dist.Backend.register_backend("uet", _create, extended_api=True, devices=["cpu"])


def register_at_import() -> None:
    """The same, for a PyTorch that is still being imported and must not be broken by us."""
    try:
        register()
    except Exception as error:  # noqa: BLE001
        import warnings

        warnings.warn(f"the backend uet does not fit this PyTorch: {error!r}", stacklevel=1)
