import click

from tokshard.cli import options
from tokshard.cli.terminal import show, show_json
from tokshard.core.wording import printable


@click.command()
@click.argument("name")
@click.option("--export-llmc", metavar="FILE", help="Write it as llm.c's tokenizer file.")
@options.as_json
def tokenizer(name: str, export_llmc: str | None, as_json: bool) -> None:
    """Show a tokenizer's ids, added tokens and markers.

    NAME is a tiktoken encoding such as gpt2, a Hugging Face name or folder, a tokenizer.json,
    tekken.json, vocab.json, vocab.txt or SentencePiece model, or llm.c's tokenizer file.
    """
    from tokshard.reports.tokenizer import render_tokenizer, tokenizer_to_dict
    from tokshard.vocab.llmc import write_tokenizer_file
    from tokshard.vocab.tokenizer import load_tokenizer

    loaded = load_tokenizer(name)
    if export_llmc is not None:
        write_tokenizer_file(loaded, export_llmc)
    if as_json:
        show_json(tokenizer_to_dict(loaded) | {"exported": export_llmc})
    else:
        show(render_tokenizer(loaded))
        if export_llmc is not None:
            show(f"\nwrote {printable(export_llmc)}")
