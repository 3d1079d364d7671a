"""Random changes to two small sources, a mask directory and a label table."""

import shutil

from tests.jobs.archive.images.test_dicom_and_heic import make_dataset
from tests.jobs.archive.source_files import (
    encode_image,
    make_lesion_image,
    make_lesion_mask,
    rewrite_with_same_version,
    write_files,
    write_zip,
)

STEMS = ["ISIC_0000001", "ISIC_0000002", "ISIC_0000003", "ISIC_0000001_downsampled", "mole7", "mole8"]
DIRECTORIES = ["first", "first/arm", "first/leg", "first/nevus", "second"]
TABLES = ["first/labels.csv", "second/metadata.csv", "given.csv"]
MASK = encode_image(make_lesion_mask())


class SourceChanger:
    """Each method whose name is in `CHANGE_NAMES` makes one change below `root`."""

    def __init__(self, root, random):
        self.root = root
        self.random = random
        write_files(root, {f"first/{stem}.png": None for stem in STEMS[:2]})
        write_files(root, {"second/mole7.png": None, "masks/mole7.png": MASK})
        write_files(root, {"given.csv": f"image_id,dx\n{STEMS[0]},mel\nmole7,nev\n"})

    def choose_path(self, suffix):
        return f"{self.random.choice(DIRECTORIES)}/{self.random.choice(STEMS)}{suffix}"

    def choose_file(self, *suffixes):
        """Return an existing file, or a new empty one if there is none."""
        paths = sorted(path for path in self.root.rglob("*") if path.suffix in suffixes and path.is_file())
        name = f"first/empty{suffixes[0]}"
        return self.random.choice(paths) if paths else write_files(self.root, {name: b""}) / name

    def draw_image(self):
        return make_lesion_image(self.random.randrange(8))[:: self.random.choice([1, -1])]

    def write_image(self):
        write_files(self.root, {self.choose_path(".png"): self.draw_image()})

    def write_broken_image(self):
        write_files(self.root, {self.choose_path(self.random.choice([".png", ".dcm"])): "<html>"})

    def write_dicom(self):
        path = self.root / self.choose_path(".dcm")
        path.parent.mkdir(parents=True, exist_ok=True)
        dataset = make_dataset(self.draw_image(), PatientID=self.random.choice(["", "P1", "P2"]))
        dataset.save_as(path, enforce_file_format=True)

    def write_mask(self):
        suffix = self.random.choice(["_segmentation.png", "_label.png", "_superpixels.png"])
        path = self.random.choice([self.choose_path(suffix), f"masks/{self.random.choice(STEMS)}.png"])
        write_files(self.root, {path: MASK})

    def write_container(self):
        files = {f"{stem}.png": self.draw_image() for stem in self.random.sample(STEMS, 2)}
        path = write_zip(self.root / "second/more.zip", files)
        if self.random.random() < 0.3:
            path.write_bytes(path.read_bytes()[:-30])

    def write_table(self):
        choose = self.random.choice
        rows = [
            f"{stem},{choose(['P1', 'P2'])},{choose(['clinical', 'dermoscopic', '', ''])},"
            f"{choose(['mel', 'nev', 'nev', ''])}\n"
            for stem in self.random.sample(STEMS, 4)
        ]
        text = "image_id,patient_id,image_type,dx\n" + "".join(rows)
        write_files(self.root, {choose(TABLES): text.replace(",nev\n", ",nevus\n", 1)})

    def truncate_table(self):
        path = self.choose_file(".csv")
        path.write_bytes(path.read_bytes()[: -self.random.randint(1, 6)])

    def edit_table_with_same_version(self):
        path = self.choose_file(".csv")
        content = path.read_bytes().replace(b"mel", b"?").replace(b"nev\n", b"mel\n").replace(b"?", b"nev")
        rewrite_with_same_version(path, content)

    def touch_file(self):
        self.choose_file(".png", ".dcm", ".csv").touch()

    def delete_file(self):
        self.choose_file(".png", ".dcm", ".csv", ".zip").unlink()

    def copy_file(self):
        path = self.choose_file(".png")
        name = f"{self.random.choice(DIRECTORIES)}/{self.random.choice([path.name, 'copy.png'])}"
        write_files(self.root, {name: path.read_bytes()})

    def move_file(self):
        path = self.choose_file(".png")
        directory = self.root / self.random.choice(DIRECTORIES)
        directory.mkdir(parents=True, exist_ok=True)
        path.rename(directory / path.name)

    def toggle_broken_link(self):
        path = self.root / "first/link.png"
        if path.is_symlink():
            path.unlink()
        else:
            path.symlink_to("absent.png")

    def toggle_mount(self):
        mounted = self.root / self.random.choice(["second", "masks"])
        unmounted = self.root.with_name(f"unmounted-{mounted.name}")
        if unmounted.exists():
            shutil.rmtree(mounted, ignore_errors=True)
            unmounted.rename(mounted)
        else:
            mounted.rename(unmounted)


CHANGE_NAMES = [
    "write_image",
    "write_broken_image",
    "write_dicom",
    "write_mask",
    "write_container",
    "write_table",
    "truncate_table",
    "edit_table_with_same_version",
    "touch_file",
    "delete_file",
    "copy_file",
    "move_file",
    "toggle_broken_link",
    "toggle_mount",
]
