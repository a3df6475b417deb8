"""`ringlet fake-quantize`."""

from ringlet.cli import options
from ringlet.cli.outputs import MODEL_SUFFIXES, check_output
from ringlet.cli.saving import save_model


def command(
    model: options.ModelPath, output: options.ModelOutput, json: options.Json = False
) -> None:
    """Make a float model that rounds as a quantized one does.

    \b
    Example:
      ringlet fake-quantize net.int8.tflite -o net.fake.tflite
    """
    from ringlet.quantizer import fake_quantize

    check_output(output, MODEL_SUFFIXES, model)
    save_model(fake_quantize(model), output, json)
